import math

import polya


def test_a_result_reads_as_text_and_as_html():
    test = polya.TestResult(4.25, 0.02, math.log(0.02), "F <test>", 2, 2.0, 17.5)
    assert repr(test).splitlines()[2:] == [
        "Statistic  F = 4.250 on 2.0 and 17.5 degrees of freedom",
        "p-value    0.0200 (F <test>)",
    ]
    assert "0.0200 (F &lt;test&gt;)" in test._repr_html_()


def test_a_p_value_too_small_for_a_float_is_shown():
    assert "1.00e-613" in str(polya.TestResult(2800.0, 0.0, -613 * math.log(10), "likelihood ratio"))
