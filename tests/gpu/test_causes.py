"""Why the GPU waits, on a GPU or on the emulator. It uses unittest, as test_hardware.py does."""

import json
import os
import subprocess
import sys
import unittest

import jobs
import torch
from test_hardware import new_directory

MS = 1_000_000


class Causes(unittest.TestCase):
    def record(self, job, **arguments):
        self.need(torch.cuda.is_available(), "there is no GPU, and tools/test_emulator has one")
        directory = self.enterContext(new_directory())
        return jobs.record(directory, job, **arguments)

    def need(self, condition, reason):
        if not condition and os.environ.get("RECSCOPE_REQUIRE_GPU") == "1":
            self.fail(reason)
        if not condition:
            self.skipTest(reason)

    def enterContext(self, manager):  # Python 3.10 lacks it.
        self.addCleanup(manager.__exit__, None, None, None)
        return manager.__enter__()

    def assert_knows_idleness(self, outcome):
        print(f"idle {outcome.measured_idle_share:.1%}, in truth {outcome.idle_share:.1%} ", end="")
        self.assertAlmostEqual(outcome.measured_idle_share, outcome.idle_share, delta=0.1)

    def assert_healthy(self, outcome):
        self.assertEqual(outcome.findings, [])
        self.assert_knows_idleness(outcome)

    def only_finding(self, outcome, kind):
        self.assertEqual([each.kind for each in outcome.findings], [kind], outcome.findings)
        if outcome.cause:
            self.assertEqual(outcome.findings[0].location, outcome.cause)
        return outcome.findings[0]

    def assert_gives_back(self, finding, slow, fixed):
        gain_ns = (slow.step_ms - fixed.step_ms) * MS * (len(slow.run.steps()) - 2)
        print(f"stated {finding.cost_ns / gain_ns:.2f}x the gain ", end="")
        self.assertAlmostEqual(finding.cost_ns / gain_ns, 1, delta=1 / 3)

    def test_a_wait_that_costs_nothing_and_the_layers_on_the_device(self):
        outcome = self.record(jobs.reads_each_loss)
        self.assert_healthy(outcome)
        layers = {row.path[1:]: (row.forward_ns, row.backward_ns) for row in outcome.run.layers()}
        for path, ms in {(): 10, ("0",): 2, ("1",): 8}.items():
            self.assertAlmostEqual(layers[path][0] / MS, ms, delta=ms / 10)
            self.assertAlmostEqual(layers[path][1] / MS, 2 * ms, delta=ms / 5)
        self.assertIn("Spin", outcome.run.operators()[0].name)

    def test_python_that_the_queue_hides_costs_nothing_and_is_on_no_line(self):
        outcome = self.record(jobs.hides_its_python)
        self.assert_healthy(outcome)
        hidden = sum(line.ns for line in outcome.run.lines() if line.function == "<lambda>")
        self.assertLess(hidden, 200 * MS)
        forward = outcome.run.layers()[2]
        self.assertEqual((forward.module_class, forward.forward_ns // MS), ("Call", 0))

    def test_a_full_queue(self):
        outcome = self.record(jobs.fills_the_queue, steps=25)
        self.assert_healthy(outcome)

    def test_idleness_between_kernels(self):
        self.assert_knows_idleness(self.record(jobs.keeps_the_device_half_busy, steps=100))

    def test_launches(self):
        outcome = self.record(jobs.launches_tiny_kernels, steps=150)
        finding = self.only_finding(outcome, "launch_bound")
        self.assertIn("CUDA graphs", finding.advice)
        fixed = self.record(jobs.launches_tiny_kernels, steps=150, fixed=True)
        self.assertEqual(fixed.findings, [])
        self.assert_gives_back(finding, outcome, fixed)

    def test_a_wait_that_drains_the_queue(self):
        outcome = self.record(jobs.waits_in_forward)
        finding = self.only_finding(outcome, "device_wait")
        self.assertIn("item()", finding.text)
        self.assert_knows_idleness(outcome)
        self.assert_gives_back(finding, outcome, self.record(jobs.waits_in_forward, fixed=True))

    def test_other_waits(self):
        for wait, words in (
            (torch.Tensor.cpu, "a copy from it"),
            (torch.Tensor.nonzero, "the size of its result"),
            (bool, "a test of a tensor"),
        ):
            outcome = self.record(jobs.waits_in_forward, steps=40, wait=wait)
            self.assertIn(words, self.only_finding(outcome, "device_wait").text)
        outcome = self.record(jobs.waits_in_forward, wait=lambda _: torch.cuda.synchronize())
        self.assertIn("synchronize()", outcome.findings[0].text)

    def test_of_two_waits_the_one_that_costs(self):
        finding = self.only_finding(self.record(jobs.waits_twice, steps=100), "device_wait")
        self.assertIn("200 times a step", finding.text)

    def test_a_loader_costs_only_what_the_queue_does_not_hide(self):
        self.assert_healthy(self.record(jobs.loads_slowly, ms=20))
        outcome = self.record(jobs.loads_slowly, ms=50)
        cost_ns = self.only_finding(outcome, "input_bound").cost_ns
        self.assertAlmostEqual(cost_ns / 58 / MS, outcome.step_ms - 30, delta=4)
        self.assert_knows_idleness(outcome)

    def test_copies(self):
        for is_pinned, words in ((False, "pin_memory=True"), (True, "pinned already")):
            outcome = self.record(jobs.uploads, is_pinned=is_pinned)
            self.assertIn(words, self.only_finding(outcome, "transfer").advice)

    def test_work_outside_the_passes_is_at_the_line_that_launches_it(self):
        outcome = self.record(jobs.works_outside_the_passes)
        finding = self.only_finding(outcome, "device_work")
        fixed = self.record(jobs.works_outside_the_passes, fixed=True)
        self.assert_gives_back(finding, outcome, fixed)

    def test_growth_in_all_phases_is_a_slowdown(self):
        finding = self.only_finding(self.record(jobs.grows, steps=110, factor=1.6), "slowdown")
        self.assertAlmostEqual(finding.step, 50, delta=2)

    def test_a_stall_has_the_devices_time_though_the_host_is_far_ahead(self):
        outcome = self.record(jobs.stalls)
        self.assertRegex(
            self.only_finding(outcome, "stall").text, r"^Step 30 took (59|60)\d\.\d ms"
        )
        slowest = max(outcome.run.history(), key=lambda window: window.max_step_ns)
        self.assertEqual(slowest.first_step, 30)
        self.assertAlmostEqual(slowest.duration_ns, slowest.max_step_ns, delta=100)
        self.assertLess(outcome.run.stages()["shutdown"], 200 * MS)

    def test_a_replay_is_a_step(self):
        outcome = self.record(jobs.replays, pause_ms=40)
        self.only_finding(outcome, "hot_spot")
        self.assertEqual(len(outcome.run.steps()), 2 + 60)
        self.assert_knows_idleness(outcome)
        self.assert_healthy(self.record(jobs.replays, steps=200, pause_ms=0))

    def test_each_device_is_timed(self):
        if torch.cuda.device_count() == 1:
            self.skipTest("there is only one GPU")
        outcome = self.record(jobs.spans_two_devices, steps=100)
        self.assert_healthy(outcome)
        phases = outcome.run.steps()[20].device_phases
        self.assertAlmostEqual(phases["forward"] / MS, 10, delta=1.5)
        self.assertAlmostEqual(phases["backward"] / MS, 20, delta=2)
        report = [sys.executable, "-m", "recscope", "report", "--json", outcome.directory]
        shares = json.loads(subprocess.check_output(report))["device"]["idle_shares"]
        self.assertAlmostEqual(shares["cuda:0"], 0.9, delta=0.1)
        self.assertAlmostEqual(shares["cuda:1"], 0.1, delta=0.1)

    def test_waiting_for_a_result_is_not_waiting_for_a_request(self):
        for python_ms in (0, 12):
            outcome = self.record(jobs.infers, python_ms=python_ms)
            self.assert_knows_idleness(outcome)
            rate = outcome.run.throughput()["steps_per_s"]
            self.assertAlmostEqual(rate * outcome.step_ms / 1000, 1, delta=0.1)

    def test_a_model_with_no_parameters(self):
        self.assert_healthy(self.record(jobs.infers_frozen))

    def test_a_stream_that_the_host_waits_for_is_busy(self):
        self.assert_healthy(self.record(jobs.computes_on_its_own_stream))

    def test_work_that_recurs_is_at_the_line_that_launches_it(self):
        self.only_finding(self.record(jobs.works_now_and_then, steps=80), "stall")

    def test_a_wait_in_a_gradient_scaler(self):
        finding = self.only_finding(self.record(jobs.scales_its_gradients), "device_wait")
        self.assertIn("fused=True", finding.advice)

    def test_tensor_cores(self):
        def kinds():
            return [each.kind for each in self.record(jobs.multiplies).run.opportunities()]

        self.assertIn("precision", kinds())
        self.addCleanup(torch.set_float32_matmul_precision, "highest")
        torch.set_float32_matmul_precision("high")
        self.assertNotIn("precision", kinds())


if __name__ == "__main__":
    unittest.main()
