from typing import Literal

import instructor
import pytest
from pydantic import BaseModel, Field

pytestmark = pytest.mark.full

ASK = {
    "messages": [{"role": "user", "content": "Extract: Ada is 36 years old and lives in London."}],
    "temperature": 0,
    "max_tokens": 100,
}


class Person(BaseModel):
    name: str
    age: int = Field(ge=0, le=150)
    city: Literal["Paris", "London"]


ADA = Person(name="Ada", age=36, city="London")


@pytest.mark.parametrize("mode", [instructor.Mode.JSON_SCHEMA, instructor.Mode.TOOLS])
def test_extraction(llama, mode):
    create = instructor.patch(create=llama.create_chat_completion_openai_v1, mode=mode)
    assert create(response_model=Person, max_retries=0, **ASK).model_dump() == ADA.model_dump()


def test_partial_objects_stream(llama):
    create = instructor.patch(
        create=llama.create_chat_completion_openai_v1, mode=instructor.Mode.JSON_SCHEMA
    )
    *earlier, last = create(response_model=instructor.Partial[Person], stream=True, **ASK)
    assert any(each.name == "Ada" and each.age is None for each in earlier)
    assert last.model_dump() == ADA.model_dump()
