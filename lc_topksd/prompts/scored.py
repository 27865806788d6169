"""A `Prompt` in the form that a local LM scores: one whole text for each label."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from lc_topksd.errors import InputError
from lc_topksd.examples import Label
from lc_topksd.lm.scorers.base import Completion, Rule
from lc_topksd.lm.scorers.requests import Choices
from lc_topksd.prompts.format import LABEL_MARK, PromptFormat
from lc_topksd.prompts.prompt import Fields, Message, Prompt


@dataclass(frozen=True, kw_only=True)
class ScoredPrompt(PromptFormat):
    """Plain text or, with a tokenizer, the prompt's messages in that tokenizer's chat template."""

    prompt: Prompt
    chat_tokenizer: Any = None

    @classmethod
    def of(cls, prompt: Prompt, rule: Rule = "sum", chat_tokenizer: Any = None) -> Self:
        """The scored form of a prompt."""
        if chat_tokenizer is not None and not chat_tokenizer.chat_template:
            raise InputError("This model has no chat template. Use an instruction model, or plain text.")
        if chat_tokenizer is not None and rule == "line-mean":
            raise InputError("The rule line-mean is for plain text. A chat template has no lines of its own.")
        return cls(
            prompt.render,
            prompt.label_key,
            prompt.heading(),
            prompt.separator,
            rule,
            prompt=prompt,
            chat_tokenizer=chat_tokenizer,
        )

    def context(self, examples: Sequence[Fields]) -> str:
        """All that comes before the query."""
        lines = (self.line(example, self.prompt.shown_label(example)) for example in examples)
        return self.join_lines(lines)

    def choices(self, examples: Sequence[Fields], query: Fields, labels: Sequence[Label]) -> Choices:
        """The prompt for each label."""
        if self.chat_tokenizer is None:
            heading = self.prompt.heading(labels)  # It describes only these labels.
            own = self if heading == self.prefix else dataclasses.replace(self, prefix=heading)
            return PromptFormat.choices(own, examples, query, labels)
        messages = self._messages(examples, query, labels)
        opening = self.chat_tokenizer.apply_chat_template(
            messages, tokenize=False, add_generation_prompt=True, enable_thinking=False
        )
        if opening.rstrip().endswith("<think>"):  # Some templates open the thoughts whatever they are told.
            opening += "\n</think>\n\n"
        return Choices(
            opening, tuple([self._as_plain_text(self.prompt.word(label, query)) for label in labels])
        )

    def completion(self, examples: Sequence[Fields], query: Fields, output: str) -> Completion:
        """The prompt, an output, and the text by which the model would show that the output has ended."""
        if self.chat_tokenizer is None:
            before, after = self.around_label(query)
            stop = ending = after + self.separator
            outputs = [output, *(self.prompt.word(each[self.label_key], each) for each in examples)]
            if not any("\n" in text for text in outputs):  # Then one line break shows that it has ended.
                stop = "".join(ending.partition("\n")[:2])
            return Completion(self.context(examples) + before, output, stop, ending[len(stop) :] + before)
        [opening] = self.choices(examples, query, [""]).texts
        answered = [*self._messages(examples, query, ()), {"role": "assistant", "content": LABEL_MARK}]
        closing = self.chat_tokenizer.apply_chat_template(answered, tokenize=False).rpartition(LABEL_MARK)[2]
        return Completion(opening, self._as_plain_text(output), closing.rstrip() or closing)

    def _messages(self, examples: Sequence[Fields], query: Fields, labels: Sequence[Label]) -> list[Message]:
        system, first, *rest = self.prompt.messages(examples, query, labels)
        # Some templates refuse a system message, so the instruction opens the first user message.
        messages = [{**first, "content": f"{system['content']}\n\n{first['content']}"}, *rest]
        return [{**message, "content": self._as_plain_text(message["content"])} for message in messages]

    def _as_plain_text(self, text: str) -> str:
        """Put a zero-width space into each control token, so that a user's text cannot end a turn."""
        for token in self.chat_tokenizer.added_tokens_decoder.values():
            if token.special and token.content in text:
                text = text.replace(token.content, f"{token.content[0]}\u200b{token.content[1:]}")
        return text
