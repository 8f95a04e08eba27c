"""Whether a reply carries on the assistant's last message, in the fields of transformers."""

from surefoot.errors import InvalidArgumentError
from surefoot.server.protocols.bodies import Fields


class ContinuingFields(Fields):
    continue_final_message: bool | None = None
    add_generation_prompt: bool | None = None

    def continues(self, last_role: object) -> bool:
        """Without either field, a last message of the assistant's is continued."""
        wishes = {self.continue_final_message} - {None}
        if self.add_generation_prompt is not None:
            wishes.add(not self.add_generation_prompt)
        if len(wishes) > 1:
            raise InvalidArgumentError(
                "A reply either continues the last message or starts a new one: set only one of "
                "continue_final_message and add_generation_prompt to true"
            )
        if True in wishes and last_role != "assistant":
            raise InvalidArgumentError(
                "Only an assistant's message can be continued: end with one, or leave out "
                "continue_final_message and add_generation_prompt"
            )
        return False not in wishes
