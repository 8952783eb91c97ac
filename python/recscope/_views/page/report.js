// The report that Python wrote into the page, and the types of its parts.

/**
 * Times are in nanoseconds, and null where they were not measured.
 * @typedef {Object} Report
 * @property {string} title
 * @property {string[]} facts Short phrases for the heading.
 * @property {string[]} notes Whole sentences.
 * @property {Finding[]} findings Costliest first.
 * @property {Finding[]} opportunities
 * @property {LayerRow[]} layers Each after its parent.
 * @property {OperatorRow[]} operators Costliest first.
 * @property {{ns: number, text: string}} mean_step The step that layers and operators divide up.
 * @property {?string} verdict What to say when there are no findings.
 * @property {Object<string, number>} stages
 * @property {Line[]} lines Costliest first.
 * @property {?StepHistory} history
 * @property {?Ranks} ranks
 * @property {?Live} live Only `recscope serve` sets it. Until a job begins, its report has only a
 *   title, facts and notes besides.
 * @property {?Memory} [memory] Only in a recording made with --memory.
 * @property {Samples[]} samples
 * @property {Column[]} columns The columns that apply to this run.
 * @property {Object<string, number>} whole_ns The time that is 100%, by a column's `whole`.
 * @property {ScopeRow[]} scopes Each after its parent, in order of first call.
 * @property {?{is_kept: boolean, calls: SlowCall[]}} slowest Kept calls are the slowest of the
 *   whole run. Otherwise they are the slowest among recent events.
 *
 * @typedef {Object} Finding
 * @property {string} kind
 * @property {string} text It states the cost too.
 * @property {string} advice
 * @property {?number} cost_ns
 * @property {?string} phase
 * @property {?string[]} path The names of scopes, from the outermost.
 * @property {?string} location FILE:LINE.
 * @property {?number} rank
 * @property {?number} step The step at which the fault began.
 *
 * @typedef {Object} StepHistory
 * @property {string} title The name of the process.
 * @property {string[]} phases In the order in which they are stacked.
 * @property {StepWindow[]} windows In order of step.
 * @property {Numbering} numbering
 * @property {(?number)[]} onsets For each finding, the index of its step.
 * @property {Object<string, number>} shares Each phase's share of the life of the process.
 *
 * @typedef {[number, number][]} Numbering Pairs of a step's index and the trainer's number for it.
 *
 * @typedef {Object} StepWindow One or more consecutive steps.
 * @property {number} first_step
 * @property {number} steps
 * @property {number} at_ns Since the recording began.
 * @property {number} duration_ns Summed over its steps, as its phases are.
 * @property {number} max_step_ns
 * @property {Object<string, number>} phases
 * @property {?number} device_idle_ns
 * @property {?number} rss_bytes
 *
 * @typedef {Object} Memory The memory of one process.
 * @property {string} title
 * @property {Device[]} devices The page opens with the first.
 *
 * @typedef {Object} Device
 * @property {string} name
 * @property {?number} capacity_bytes
 * @property {number} at_ns When the first level begins, since the recording began.
 * @property {number} period_ns How long each level lasts.
 * @property {[number, number, ?number][]} levels The least and most bytes of live tensors, and the
 *   bytes that the allocator had reserved.
 * @property {MemoryOccasion[]} occasions There is at least one, and the page opens with the first.
 *
 * @typedef {Object} MemoryOccasion A moment at which it is known what held the memory.
 * @property {"peak"|"failure"|"end"} kind
 * @property {string} text A sentence.
 * @property {number} at_ns Since the recording began.
 * @property {number} bytes
 * @property {Holder[]} holders
 *
 * @typedef {Object} Holder Live tensors that have one use and were made in one place.
 * @property {"parameters"|"gradients"|"optimizer state"|"other"} use
 * @property {string} phase
 * @property {string[]} path The names of scopes, from the outermost.
 * @property {?string} location FILE:LINE.
 * @property {?string} function
 * @property {number} bytes
 *
 * @typedef {Object} Samples The stack samples of one process.
 * @property {string} title
 * @property {FrameRow[]} frames Each after its parent.
 *
 * @typedef {Object} FrameRow
 * @property {?number} parent An index into the frames.
 * @property {string} function
 * @property {string} location FILE:LINE.
 * @property {boolean} is_library
 * @property {Object<string, number>} ns Its self time, by phase.
 *
 * @typedef {Object} Column As recording/read/columns.h declares it.
 * @property {string} name
 * @property {string} title
 * @property {string} meaning
 * @property {"count"|"ns"|"bytes"|"text"} unit
 * @property {string} sum
 * @property {string} shown
 * @property {string} whole
 *
 * @typedef {Object} ScopeRow It also has a figure under the name of each column.
 * @property {?number} parent An index into the scopes.
 * @property {string} name
 * @property {{name: string, count: number, total_ns: number, is_backward: boolean}[]} kernels
 * @property {[number, number, number][]} histogram Low, high and count, ascending.
 *
 * @typedef {Object} SlowCall One of the slowest calls of a scope.
 * @property {number} scope
 * @property {string} name
 * @property {?string} args
 * @property {string} where
 * @property {number} at_ns Since the recording began.
 * @property {number} duration_ns
 * @property {number} typical_ns
 * @property {PartRow[]} parts The call, then each scope that ran inside it, after its parent.
 *
 * @typedef {{scope: number, count: number, total_ns: number, typical_ns: number}} PartRow
 */

/** @returns {Report} */
export function readReport() {
  return JSON.parse(document.getElementById("report").textContent);
}

/**
 * Looks only at the object's own keys, so that a phase's name cannot find an inherited property.
 * @param {Object<string, number>} times
 * @param {string} phase
 * @returns {number}
 */
export function timeIn(times, phase) {
  return Object.hasOwn(times, phase) ? times[phase] : 0;
}
