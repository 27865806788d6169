"""The errors that a user can cause."""


class TopKSDError(Exception):
    """Base of every error that names a cause the user can fix."""


class InputError(TopKSDError, ValueError):
    """An example, query, file or setting cannot be used."""


class EmbedderError(TopKSDError):
    """The embedder failed, returned unusable vectors, or is not the store's."""


class StoreError(TopKSDError):
    """A store is missing, foreign, damaged, newer than this release or closed."""


class UnavailableError(StoreError):
    """A store cannot be reached, locked or written just now. The same call may work later."""


class ModelError(TopKSDError):
    """A model cannot be loaded or run."""


class ModelCheckError(ModelError):
    """Some of a run's models are out of reach or too large. `args` has one message for each."""

    def __str__(self) -> str:
        return "\n".join(self.args)


class PromptTooLongError(InputError):
    """A prompt does not fit the model's context window."""


class LabelConflictWarning(UserWarning):
    """One text is stored with different labels."""


class SourceWarning(UserWarning):
    """A store and the examples that it was built from differ in a way that the user may not know of."""


class LanguageWarning(UserWarning):
    """The examples seem not to be in English, and no embedder was named."""
