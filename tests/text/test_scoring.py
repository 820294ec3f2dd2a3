from stapes.text.scoring import Score, align, score


def test_spelling_conventions_are_not_errors():
    assert (
        score(
            "Mr. Gray\u2019s colour: 21 dollars!", "mister gray's color twenty one dollars"
        ).errors
        == 0
    )


def test_each_kind_of_error_is_counted():
    assert score("the cat sat on my mat", "cat sat in my mat today") == Score(6, 1, 1, 1)
    assert align(["a", "b", "c"], ["a", "c", "d"])[0] == ("a", "a")
    assert align([], ["x"]) == [(None, "x")]


def test_the_rate_is_total_errors_over_total_words():
    scores = [score("yes", "no"), score("red green blue", "red green blue"), score("", "hello")]
    assert sum(scores, Score()).rate == 2 / 4
