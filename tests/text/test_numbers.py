import random

import pytest

from sonant.text.numbers import spell_numbers


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("0, 42 and 101.", "zero, forty-two and one hundred one."),
        ("2,000,001 or 1,2", "two million one or one,two"),
        ("3.14 .5 1.2.3", "three point one four point five one point two point three"),
        ("-4 (−2) 5-7 B-2", "minus four (minus two) five-seven B-two"),
        ("1st 22ND 1,000th", "first twenty-second one thousandth"),
        ("1984 1905 2005", "nineteen eighty-four nineteen oh five two thousand five"),
        ("1,984", "one thousand nine hundred eighty-four"),
        ("1914-1918, 5–7", "nineteen fourteen to nineteen eighteen, five to seven"),
        ("1980s 60's 1900s", "nineteen eighties sixties nineteen hundreds"),
        ("$1 $0.99 $2.00 $0", "one dollar ninety-nine cents two dollars zero dollars"),
        ("£2.01 5 € -$3", "two pounds one penny five euros minus three dollars"),
        ("€1.5 million, $5k", "one point five million euros, five thousand dollars"),
        ("$1.5 or $1100", "one point five dollars or one thousand one hundred dollars"),
        ("12.5% 3 %", "twelve point five percent three percent"),
        ("3:00 14:00 9:05", "three o'clock fourteen hundred nine oh five"),
        ("5PM, 7:00 a.m. 10.30pm", "five p.m., seven a.m. ten thirty p.m."),
        ("1:02:01", "one oh two and one second"),
        ("007 B52s", "zero zero seven B fifty-two s"),
        ("No numbers. $ - %", "No numbers. $ - %"),
    ],
)
def test_numbers_are_spelled(text, expected):
    assert spell_numbers(text) == expected


@pytest.mark.parametrize("form", ["{}", "${}", "{}th", "0.{}", "-{}%", "{}s"])
def test_a_very_long_number_is_read_digit_by_digit(form):
    assert spell_numbers(form.format("7" * 5000)).count("seven") == 5000


def test_no_digit_is_left():
    generator = random.Random(0)
    parts = [*"0012359٣,.:-$€% s", "th", "pm", "000", " million"]
    for _ in range(2000):
        text = "".join(generator.choices(parts, k=8))
        assert not any(map(str.isdigit, spell_numbers(text))), text
