"""One pass tells what greedy decoding would write."""

import pytest
import torch

from lc_topksd import Scorer
from lc_topksd.lm.protocol import Question
from lc_topksd.lm.scorers.base import Completion
from lc_topksd.lm.scorers.requests import Request
from lc_topksd.lm.scoring import ScoringAnswerer
from lc_topksd.prompts import OutputPrompt

pytestmark = pytest.mark.slow
EXAMPLES = [{"text": word, "output": "I do not know"} for word in ("red", "green", "blue", "black", "white")]


@pytest.mark.parametrize("separator", ["\n", "\n\n"])
def test_only_the_text_that_is_generated_and_then_ended_matches(scorer, plain_lm, separator):
    model, tokenizer = plain_lm
    prompt = OutputPrompt(["text"], line="In: {text} Out: {output}", separator=separator)
    opening = "".join(prompt.render(**example) + separator for example in EXAMPLES) + "In: pink Out:"
    tokens = tokenizer(opening, return_tensors="pt").input_ids
    made = model.generate(
        tokens, max_new_tokens=8, do_sample=False, output_logits=True, return_dict_in_generate=True
    )
    new = made.sequences[0, tokens.shape[1] :]
    written, ended, _ = tokenizer.decode(new).partition("\n")
    assert ended
    count = len(tokenizer(written).input_ids) + 1
    expected = torch.cat(made.logits).log_softmax(-1)[range(count), new[:count]].sum().item()

    outputs = [written.strip(), written.strip().rpartition(" ")[0], "I do not care"]
    questions = [Question({"text": "pink"}, EXAMPLES, true_output=output) for output in outputs]
    answers = ScoringAnswerer(scorer).answer(prompt, questions)
    assert [answer.predicted for answer in answers] == [outputs[0], None, None]
    assert answers[0].log_probability == pytest.approx(expected, abs=1e-3)


def test_an_output_of_several_lines_ends_with_the_whole_separator(scorer):
    completion = ScoringAnswerer(scorer).scored(OutputPrompt(["text"])).completion([], {"text": "x"}, "a\nb")
    assert completion == Completion("Text: x\nOutput: ", "a\nb", "\n\n", "Text: x\nOutput: ")
    [(log_probability, _)] = scorer.score_completions([completion])
    # Alone at the end of a text, two line breaks would be one token, which no prompt has there.
    head, whole = scorer.encode(["Text: x\nOutput:", "Text: x\nOutput: a\nb\n\nText"])
    [expected] = scorer.engine.log_probabilities([Request.from_tokens(whole[:-1], len(head))])
    assert log_probability == pytest.approx(expected)


def test_in_a_chat_template_an_output_ends_with_its_turn(tiny_lm):
    scorer = Scorer(tiny_lm, templated=True)
    scorer.tokenizer.chat_template = (
        "{% for m in messages %}{{ m.role }}: {{ m.content }}<|endoftext|>\n{% endfor %}"
        "{% if add_generation_prompt %}assistant: {% endif %}"
    )
    scored = ScoringAnswerer(scorer).scored(OutputPrompt(["text"]))
    completion = scored.completion(EXAMPLES, {"text": "pink"}, "a")
    assert completion == Completion(completion.prompt, "a", "<|endoftext|>")
    [(log_probability, _)] = scorer.score_completions([completion])
    [expected] = scorer.score_continuations([(completion.prompt.rstrip(), " a<|endoftext|>")])
    assert log_probability == pytest.approx(expected)
