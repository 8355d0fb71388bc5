from ssl_cotrain.storage.csv_table import format_csv


def test_formulas_become_text_and_numbers_stay():
    assert format_csv(["a"], [["=1+1"], ["@x"], ["-a"], [-3], [0.5]]).split() == [
        "a",
        "'=1+1",
        "'@x",
        "'-a",
        "-3",
        "0.5",
    ]
