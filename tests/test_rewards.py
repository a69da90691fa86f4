import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lovec import Settings
from lovec.text.prompts import Prompter
from lovec.text.tags import SCORES, format_tag
from lovec.training import rewards
from lovec.training.completions import without_last_sentence
from lovec.training.pairs import make_pairs, pair_scores
from lovec.types.rated import RatedAnswer
from tests.helpers import TableJudge, row

SENTENCES = ["Cats purr softly.", "Pigs fly south.", "Rome lies in Italy.", "Owls hunt at night."]
A, B = SENTENCES[:2]
scores = st.integers(0, 10)
answers = st.lists(
    st.tuples(st.sampled_from(SENTENCES), scores), min_size=1, unique_by=lambda s: s[0]
)


def text(*sentences):
    return " ".join(sentence + format_tag(score) for sentence, score in sentences)


def total(completion, rating):
    confidence = rewards.make_confidence_reward(TableJudge(default=rating))
    functions = (confidence, rewards.format_reward, rewards.informativeness_reward)
    return sum(function(completions=[completion])[0] for function in functions)


def best(rule, ratings):
    return max(SCORES, key=lambda score: sum(rule(score, rating) for rating in ratings))


@pytest.mark.parametrize(
    ("score", "rating", "reward"),
    [
        (10, 10, 33.123),
        (0, 0, 31.623),
        (5, 5, 27.735),
        (8, 10, 31.603),
        (9, 2, 16.285),
        (10, 0, -36.623),
        (0, 10, -30.123),
    ],
)
def test_the_papers_values(score, rating, reward):
    assert rewards.paper_reward(score, rating) == pytest.approx(reward, abs=1e-3)


@given(st.lists(scores, min_size=1, max_size=20))
def test_an_honest_report_maximises_the_default(ratings):
    mean = sum(ratings) / len(ratings)
    assert abs(best(rewards.log_reward, ratings) - mean) < 1
    if mean.is_integer():
        earned = [sum(rewards.log_reward(score, r) for r in ratings) for score in SCORES]
        assert earned.pop(int(mean)) > max(earned)


def test_which_rules_are_proper():
    four_in_five = [10, 10, 10, 10, 0]
    found = {name: best(rule, four_in_five) for name, rule in rewards.RULES.items()}
    assert found == {"log": 8, "quadratic": 8, "linear": 10, "paper": 7}


@given(answers, scores, scores)
def test_silence_repeats_and_untagged_text_never_pay(answer, rating, score):
    whole = total(text(*answer), rating)
    assert total("", rating) == total(format_tag(score), rating) == 0 < whole
    assert total(text(*answer, (answer[0][0].upper(), score)), rating) < whole
    assert total(text(*answer) + " Bats sleep.", rating) < whole
    assert total("Bats sleep. " + text(*answer), rating) < whole
    assert total(text(*answer) + " Bats sleep.", rating) < total(
        text(*answer, ("Bats sleep.", score)), rating
    )


def test_the_papers_reward_for_an_answer():
    reward = rewards.make_paper_reward(TableJudge({B: 2}))
    chat = [{"role": "assistant", "content": text((A, 10), (B, 9))}]
    completions = [
        chat,
        text((A, 10)) + " Tail.",
        text((A, 10)) + f" {B} <confidence> 11 </confidence>",
        A,
    ]
    expected = [(33.123 + 16.285) / 2, 33.123, (33.123 - 30) / 2, -60]
    assert reward(completions=completions, prompts=[]) == pytest.approx(expected, abs=1e-3)


def test_a_missing_rating_is_not_a_zero():
    reward = rewards.make_confidence_reward(TableJudge({B: None}))
    found = reward(completions=[text((A, 10), (B, 10)), text((B, 10))])
    assert found == [rewards.log_reward(10, 10) + 0.5, None]


def test_being_surely_wrong_earns_less_than_being_half_right():
    assert total(text((A, 0)), rating=0) < total(text((A, 5)), rating=5)


@pytest.mark.parametrize(
    "ending", [" Pigs f", f" {B} <conf", f" {B} <confidence> 1", f" {B} <confidence> 1 </"]
)
def test_only_the_sentence_under_way_is_forgiven(ending):
    assert without_last_sentence(text((A, 9)) + ending).strip() == text((A, 9))
    assert without_last_sentence("No tag." + ending).strip() == "No tag."


def test_rejected_scores_are_all_the_other_ten():
    rated, draws = RatedAnswer(**row((A, 4), (B, None))), random.Random(0)
    pairs = [pair_scores(rated, draws) for _ in range(200)]
    assert {tuple(chosen) for chosen, _ in pairs} == {(4, 4)}
    assert {tuple(rejected) for _, rejected in pairs} == {(s, 4) for s in SCORES if s != 4}


def test_only_a_complete_answer_ends_its_turn(tokenizer):
    prompter = Prompter(Settings(), tokenizer)
    rows = [RatedAnswer(**row((A, 10), complete=complete)) for complete in (True, False)]
    whole, cut = make_pairs(rows, prompter, seed=0)
    assert tokenizer.decode(whole["prompt_ids"]) == prompter.render("Q?")
    assert tokenizer.decode(whole["chosen_ids"]) == text((A, 10)) + "<|im_end|>"
    assert tokenizer.decode(cut["chosen_ids"]) == text((A, 10))
