// The figures of a path. Each is declared here once, and every table, page,
// JSON object and Python row walks this declaration.
#pragma once

#include <array>
#include <cstdint>
#include <limits>
#include <map>
#include <string>
#include <string_view>
#include <variant>

namespace recscope::recording {

/// A text that a row shows only if its calls do not differ in it.
struct CommonText {
  std::string text;
  bool is_disputed = false;

  void add(const CommonText& other);
};

/// What was recorded of one path, by any number of threads and processes.
struct Totals {
  uint64_t count = 0;
  uint64_t total_ns = 0;
  uint64_t self_ns = 0;
  uint64_t min_ns = std::numeric_limits<uint64_t>::max();
  uint64_t max_ns = 0;
  uint64_t backward_ns = 0;
  uint64_t rerun_ns = 0;
  uint64_t gpu_ns = 0;
  uint64_t gpu_backward_ns = 0;
  bool has_memory = false; // If false, the next three were not measured.
  uint64_t allocated_bytes = 0;
  uint64_t live_bytes = 0;
  uint64_t peak_bytes = 0;
  CommonText module_class;
  /// How many calls fell into each bucket of format/histogram.h.
  std::map<uint32_t, uint64_t> buckets;

  void add(const Totals& other);
};

enum class Unit : uint8_t { Count, Nanoseconds, Text, Bytes };

/// How the figure of a row comes from those of its calls.
enum class Sum : uint8_t {
  Total, // The sum over the calls that have ended.
  Charged, // Spent elsewhere and caused by the scope or by those inside it.
  Least,
  Most,
  Percentile,
  Agreed, // The one value that all have, or none.
  Held, // Bytes, in which the writer has included the scopes inside it.
};

enum class Shown : uint8_t {
  Always,
  IfMeasured, // If any row has it, or another figure of the same `whole`.
  InDetails, // Not in a table.
};

struct Column {
  std::string_view name; // In Python and in JSON.
  std::string_view heading; // In the terminal, and for --sort.
  std::string_view title; // On the page.
  std::string_view meaning;
  Unit unit = Unit::Nanoseconds;
  Sum sum = Sum::Total;
  Shown shown = Shown::Always;
  /// The column whose largest figure this one is a share of, if any.
  std::string_view whole;
  /// The column that already includes this one, if any.
  std::string_view part_of;
  /// A narrow table drops the columns from 1 upward, and never those with 0.
  int dropped = 0;

  // Where the figure comes from. A column has one of these.
  uint64_t Totals::* number = nullptr;
  CommonText Totals::* text = nullptr;
  uint64_t percent = 0;
};

/// In the order of a table.
constexpr auto kColumns = std::to_array<Column>({
    {.name = "count",
     .heading = "count",
     .title = "Calls",
     .meaning = "How many times it ended",
     .unit = Unit::Count,
     .dropped = 6,
     .number = &Totals::count},
    {.name = "total_ns",
     .heading = "total",
     .title = "Total",
     .meaning = "CPU time for which its calls ran, children included",
     .whole = "total_ns",
     .number = &Totals::total_ns},
    {.name = "self_ns",
     .heading = "self",
     .title = "Self",
     .meaning =
         "The total, less its children, backward work and garbage collection",
     .whole = "total_ns",
     .dropped = 4,
     .number = &Totals::self_ns},
    {.name = "min_ns",
     .heading = "min",
     .title = "Min",
     .meaning = "The fastest call",
     .sum = Sum::Least,
     .shown = Shown::InDetails,
     .number = &Totals::min_ns},
    {.name = "p50_ns",
     .heading = "p50",
     .title = "p50",
     .meaning = "The median call",
     .sum = Sum::Percentile,
     .dropped = 3,
     .percent = 50},
    {.name = "p90_ns",
     .heading = "p90",
     .title = "p90",
     .meaning = "One call in ten took longer",
     .sum = Sum::Percentile,
     .shown = Shown::InDetails,
     .percent = 90},
    {.name = "p99_ns",
     .heading = "p99",
     .title = "p99",
     .meaning = "One call in a hundred took longer",
     .sum = Sum::Percentile,
     .dropped = 5,
     .percent = 99},
    {.name = "max_ns",
     .heading = "max",
     .title = "Max",
     .meaning = "The slowest call",
     .sum = Sum::Most,
     .dropped = 2,
     .number = &Totals::max_ns},
    {.name = "backward_ns",
     .heading = "backward",
     .title = "Backward",
     .meaning = "CPU time of the gradients that it caused",
     .sum = Sum::Charged,
     .whole = "total_ns",
     .dropped = 7,
     .number = &Totals::backward_ns},
    {.name = "rerun_ns",
     .heading = "rerun",
     .title = "Rerun",
     .meaning = "The part of backward in which a checkpoint ran it again",
     .sum = Sum::Charged,
     .shown = Shown::IfMeasured,
     .whole = "total_ns",
     .part_of = "backward_ns",
     .dropped = 5,
     .number = &Totals::rerun_ns},
    {.name = "gpu_ns",
     .heading = "gpu",
     .title = "GPU",
     .meaning = "GPU time of its kernels",
     .sum = Sum::Charged,
     .shown = Shown::IfMeasured,
     .whole = "gpu_ns",
     .number = &Totals::gpu_ns},
    {.name = "gpu_backward_ns",
     .heading = "gpu-backward",
     .title = "GPU bwd",
     .meaning = "GPU time of its gradients",
     .sum = Sum::Charged,
     .shown = Shown::IfMeasured,
     .whole = "gpu_ns",
     .dropped = 8,
     .number = &Totals::gpu_backward_ns},
    {.name = "allocated_bytes",
     .heading = "allocated",
     .title = "Allocated",
     .meaning = "All the tensors that it and its backward pass have made",
     .unit = Unit::Bytes,
     .sum = Sum::Held,
     .shown = Shown::IfMeasured,
     .dropped = 6,
     .number = &Totals::allocated_bytes},
    {.name = "live_bytes",
     .heading = "live",
     .title = "Live",
     .meaning = "Those of them that had not been freed at the end",
     .unit = Unit::Bytes,
     .sum = Sum::Held,
     .shown = Shown::IfMeasured,
     .dropped = 9,
     .number = &Totals::live_bytes},
    {.name = "peak_bytes",
     .heading = "peak",
     .title = "Peak",
     .meaning = "The most of them that were live at once",
     .unit = Unit::Bytes,
     .sum = Sum::Held,
     .shown = Shown::IfMeasured,
     .number = &Totals::peak_bytes},
    {.name = "module_class",
     .heading = "class",
     .title = "Class",
     .meaning = "The class of the module whose calls it stands for",
     .unit = Unit::Text,
     .sum = Sum::Agreed,
     .shown = Shown::IfMeasured,
     .dropped = 1,
     .text = &Totals::module_class},
});

/// The first alternative stands for a figure that was not measured.
using Figure = std::variant<std::monostate, uint64_t, std::string>;

Figure figureOf(const Column& column, const Totals& totals);

} // namespace recscope::recording
