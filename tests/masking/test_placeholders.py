import pytest

from pillion.masking.placeholders import has_placeholder


@pytest.mark.parametrize(
    "text",
    [
        "***",
        '{"a": "***", "b": "***"}',
        "name: ***\nage: 3",
        "id;name\n1;***\n",
        "name,id\n***,1\n",
        "postgres://ada:********@db/shop",
        '{"env": "PASSWORD=********\\nUSER=ada"}',
        '--b\r\nContent-Disposition: form-data; name="name"\r\n\r\n***\r\n--b--',
    ],
)
def test_a_mask_is_known_wherever_a_value_can_stand(text):
    assert has_placeholder(text)


@pytest.mark.parametrize(
    "text",
    [
        "above\n***\nbelow\r\n********\r\n",
        '{"text": "***\\nbetween\\n***"}',
        "***bold*** and ***Note:*** this",
        "*** IMPORTANT ***",
        "*** Begin Patch\n*** End Patch",
        "/*** a comment ***/",
        "make: *** [all] Error 2",
    ],
)
def test_markdown_is_not_a_mask(text):
    assert not has_placeholder(text)
