"""The HTML report's tables of layers and operators."""

import pytest

from browser import MARKUP, MS, cells, overflow, texts, window_width
from browser import page as page
from browser import show as show
from recscope._reading.rows import Layer, Operator

STEP = {"ns": 100 * MS, "text": "A mean step."}


def layer(*path, forward_ms=10, backward_ms=0, flops=None):
    return Layer(path, "Linear", forward_ms * MS, backward_ms * MS, flops)._asdict()


def operator(name="aten::mm", shapes=((8, 16), (16,), ()), ns=MS, location="/src/net.py:7"):
    return Operator(name, shapes, ("float32", "float32"), 4, ns, 999_600, location)._asdict()


def test_an_operator_has_its_inputs_its_line_and_its_share(page, show):
    show(operators=[operator(ns=9_970_000)], mean_step=STEP)
    assert cells(page, "#operators tbody tr") == [
        [
            "aten::mm",
            "float32 8\u00d716, 16, scalar",
            "net.py:7",
            "4",
            "9.97 ms",
            "10%",
            "1.00 MFLOP",
        ]
    ]
    bar = page.locator("#operators .with-bar")
    assert float(bar.evaluate("e => e.style.getPropertyValue('--share')")) == pytest.approx(0.0997)


def test_a_model_that_only_serves_has_no_column_for_backward(page, show):
    show(layers=[layer("net", flops=25 * 10**8)], operators=[operator()], mean_step=STEP)
    assert cells(page, "#layers tr") == [
        ["Layer", "Class", "Forward", "Share", "Arithmetic"],
        ["net", "Linear", "10.0 ms", "10%", "2.50 GFLOP"],
    ]
    show(layers=[layer("net", backward_ms=20)], operators=[operator()], mean_step=STEP)
    assert cells(page, "#layers tbody tr") == [["net", "Linear", "10.0 ms", "20.0 ms", "30%", "-"]]


def test_long_texts_push_no_column_out_of_sight_and_are_whole_in_the_tooltip(page, show):
    name = MARKUP * 4
    operators = [operator(name, [(8, 4, 64, 32)] * 8, location=f"/src/{name}")]
    show(layers=[layer(name)], operators=operators, mean_step=STEP)
    assert overflow(page, "#layers") == overflow(page, "#operators") == 0
    page.hover("#operators tbody tr")
    assert texts(page, "#tooltip div")[::2] == [name, f"/src/{name}"]
    assert page.locator("#injected").count() == 0
    with window_width(page, 400):
        assert overflow(page, "html") == 0
