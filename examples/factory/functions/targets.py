import pillion

UNITS_A_DAY = {1: 900, 2: 1100, 3: 1300}


@pillion.tool
def weekly_target(line: int) -> dict[str, int]:
    """How many units a production line is meant to make in a week.

    Args:
        line: The line's number.
    """
    if line not in UNITS_A_DAY:
        raise pillion.ToolError("There is no such line.")
    return {"target_units": 7 * UNITS_A_DAY[line]}
