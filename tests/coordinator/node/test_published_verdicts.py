"""tools/published/check_files.py can find a difference, and takes no other refusal for one by name."""

import pytest

from tools.published.samples import CHATS
from tools.published.verdicts import Refusal, Verdict, judge

LOSSY = Refusal("the chat template would leave out the tools")


@pytest.mark.parametrize(
    ("ours", "theirs", "verdict"),
    [
        ({"a": [1, 0.1 + 1e-8], "b": "x"}, {"a": [1, 0.1], "b": "x"}, Verdict.AGREE),
        ({"a": [1, 0.1001]}, {"a": [1, 0.1]}, Verdict.DIFFER),
        ([1, 2], [1, 2, 3], Verdict.DIFFER),
        ([10**7], [10**7 + 1], Verdict.DIFFER),
        ({}, {"temperature": 0}, Verdict.DIFFER),
        ({"top_k": 1.0}, {}, Verdict.DIFFER),
        ("<<", "<", Verdict.DIFFER),
        (Refusal("a"), Refusal("b"), Verdict.BOTH_REFUSE),
        ("a", Refusal("b"), Verdict.ONLY_WE_SERVE),
        (Refusal("the filter 'x' is not supported"), "a", Verdict.WE_REFUSE_BY_NAME),
        (Refusal("not valid JSON"), "a", Verdict.DIFFER),
        (LOSSY, "Hi", Verdict.WE_REFUSE_BY_NAME),
        (LOSSY, "Hi, a tool", Verdict.DIFFER),
    ],
)
def test_a_pair_of_results_is_judged(ours, theirs, verdict):
    assert judge("chats", ours, theirs, phrases=["Hi", "a tool"]).verdict is verdict


def test_a_prompt_that_loses_a_call_or_moves_its_prose_is_not_intact():
    chat = CHATS["tool results"]
    prompt = " ".join(chat.phrases())
    assert chat.is_intact_in(prompt) and chat.is_intact_in("I will look." + prompt)
    assert not chat.is_intact_in(prompt + "I will look.")
    assert not chat.is_intact_in(prompt.replace("Lima", ""))
