import pytest

from capera_jax.config.settings import INSTRUCTION
from capera_jax.inference.answers.motion import describe_motion
from capera_jax.inference.answers.questions import Kind, understand
from capera_jax.inference.answers.verdicts import measured_probability, verdict
from capera_jax.media.motion.records import Motion, Mover

GOES_LEFT = Mover(1.0, (0.1, 0.1, 0.2, 0.2), "left")


@pytest.mark.parametrize(
    "prompt",
    [
        *("Is there smoke?", "is there smoke", "any smoke?", "Smoke?", "Smoke (y/n)"),
        *("Can you see any smoke?", "Does the picture show smoke", "Can smoke be seen?"),
        *("Is smoke visible in this video?", "Is there any sign of smoke?", "Isn't there smoke?"),
        *("Tell me whether there is smoke. Answer yes or no.", "Yes or no: is there smoke?"),
        *("There is smoke, isn't there?", "Is there smoke or not?", "Is there still smoke?"),
        *(
            "Is there smoke in this aerial image?",
            "Are you able to see smoke?",
            "Smoke or no smoke?",
        ),
        "Could you check for smoke?",
        "Look closely. Do you see smoke? Answer in one word.",
    ],
)
def test_every_wording_of_a_question_asks_for_the_same_thing(prompt):
    question = understand(prompt)
    assert (question.kind, question.things) == (Kind.PRESENCE, ("smoke",))
    assert not question.is_negated


@pytest.mark.parametrize(
    "prompt",
    [
        "Is there no people?",
        "Is the field free of people?",
        "Is nobody there?",
        "No people?",
        "Is the beach deserted?",
        "Do you see no people?",
        "Does the picture show no people?",
    ],
)
def test_a_negation_is_taken_out_of_the_thing(prompt):
    question = understand(prompt)
    assert (question.things, question.is_negated) == (("people",), True)


@pytest.mark.parametrize(
    ("prompt", "things", "needs_all"),
    [
        ("Is there smoke or fire?", ("smoke", "fire"), False),
        ("Are there cars, buses and trucks?", ("cars", "buses", "trucks"), True),
        ("Is there no smoke and no fire?", ("smoke", "fire"), False),
        ("Is the area clear of smoke and boats?", ("smoke", "boats"), False),
        ("Is there a search and rescue boat?", ("a search and rescue boat",), False),
        ("Is there a boat and parked cars?", ("a boat", "parked cars"), True),
        ("Is the drone flying over the sea?", ("the sea",), False),
        ("Is the drone hovering above a road or a field?", ("a road", "a field"), False),
        ("Does the drone see a boat?", ("a boat",), False),
        ("Is there smoke rising from the forest?", ("smoke rising from the forest",), False),
        ("Is there a level crossing?", ("a level crossing",), False),
        ("Is there a two-lane road?", ("a two-lane road",), False),
        ("Is there a no parking sign?", ("a no-parking sign",), False),
        ("Is there oil on the beach or in the sea?", ("oil on the beach or in the sea",), False),
        ("Is there a black and white dog?", ("a black and white dog",), False),
    ],
)
def test_a_list_of_things_is_split(prompt, things, needs_all):
    question = understand(prompt)
    assert (question.things, question.needs_all) == (things, needs_all)
    assert question.kind is Kind.PRESENCE and not question.is_too_hard


@pytest.mark.parametrize(
    "prompt",
    [
        "Is there smoke, and if so what colour is it?",
        "Is there smoke and where is it?",
        "Is there smoke? Is there fire?",
    ],
)
def test_a_follow_up_is_no_part_of_the_thing(prompt):
    question = understand(prompt)
    assert (question.things, question.asks_more) == (("smoke",), True)


@pytest.mark.parametrize(
    "prompt",
    [
        *("Is anyone not wearing a helmet?", "Are there trees lacking leaves?"),
        *("Is there a house without a roof?", "Is there smoke but no fire?", "Are there 3 cars?"),
    ],
)
def test_a_number_or_a_negation_of_one_part_is_too_hard(prompt):
    assert understand(prompt).is_too_hard


KINDS = {
    Kind.OPEN: [
        *(INSTRUCTION, "Is it day or night?", "Day or night?", "What colour is the car?", "Why?"),
        *("Can you describe the scene?", "Is this a river or a road?", "Weather?", "a", "?", ""),
        *("What would happen if it rained?", "What is the man driving?", "\u00bfHay humo?"),
        *("Can you write a caption for this?", "Would you mind describing the scene?"),
        *("Have a look and describe the scene.", "Describe the scene, and how many cars it has."),
        *("Crop species?", "Road condition?", "Was passiert hier?", "Que se passe-t-il?"),
        *("What colour is the moving bicycle?", "What direction is the house facing?"),
        *("What is the speed limit on the sign?", "Explain whether there is smoke."),
    ],
    Kind.COUNT: ["How many cars are there?", "Count the boats.", "What is the number of people?"],
    Kind.OPEN_MOTION: ["Which way does the camera move?", "Is it moving left or right?"],
    Kind.PRESENCE: ["Is there a running track?", "Is there a sailing ship?", "Is there a drone?"],
    Kind.STATEMENT: [
        "Is the road flooded?",
        "Has the roof collapsed?",
        "Is it raining?",
        "Is the road flooded or blocked?",
        "Is the road not flooded?",
        "Was the roof damaged?",
    ],
    Kind.MOTION: [
        "Is anything moving?",
        "Are there moving cars?",
        "Is a man walking?",
        "Is the cyclist riding to the left?",
        "Is the video frozen?",
        "Does the car turn left?",
        "Are there wind turbines spinning?",
    ],
}


@pytest.mark.parametrize(("kind", "prompt"), [(k, p) for k, ps in KINDS.items() for p in ps])
def test_a_prompt_is_of_its_kind(kind, prompt):
    assert understand(prompt).kind is kind


@pytest.mark.parametrize(
    ("prompt", "motion", "answer"),
    [
        ("Is anything moving?", Motion("still"), "Unsure."),
        ("Is anything moving?", Motion("left"), "Unsure."),
        ("Is anything moving?", None, "Unsure."),
        ("Is there any movement?", Motion("still", (GOES_LEFT,)), "Yes."),
        ("Is anything moving to the right?", Motion("right", (GOES_LEFT,)), "No."),
        ("Does something move from right to left?", Motion(None, (GOES_LEFT,)), "Yes."),
        ("Is anything moving fast?", Motion("still", (GOES_LEFT,)), "Unsure."),
        ("Is anything moving towards the camera?", Motion("still", (GOES_LEFT,)), "Unsure."),
        ("Is the camera moving left?", Motion("left"), "Yes."),
        ("Is the camera moving left?", Motion("right", (GOES_LEFT,)), "No."),
        ("Is the camera moving left?", Motion(None), "Unsure."),
        ("Does the camera pan?", Motion("forward"), "No."),
        ("Does the drone fly forward?", Motion("forward"), "Yes."),
        ("Is the view rotating counter-clockwise?", Motion("clockwise"), "No."),
        ("Is the camera still?", Motion("still", (GOES_LEFT,)), "Yes."),
        ("Is the camera steady?", Motion("up"), "No."),
        ("Is the camera not moving?", Motion("still"), "Yes."),
        ("Is the drone flying along a river?", Motion("forward"), "Unsure."),
        ("Is anything moving on the left?", Motion("still", (GOES_LEFT,)), "Unsure."),
        ("Is anything stationary?", Motion("still", (GOES_LEFT,)), "Unsure."),
        ("Is the video frozen?", Motion("still", (GOES_LEFT,)), "No."),
    ],
)
def test_a_question_about_motion_is_answered_from_the_measurement(prompt, motion, answer):
    question = understand(prompt)
    assert (question.kind, question.things) == (Kind.MOTION, ())
    assert verdict(measured_probability(question, motion, is_frozen=False)).text == answer


@pytest.mark.parametrize(
    ("prompt", "motion", "reply"),
    [
        ("Which way is the camera moving?", Motion("up", (GOES_LEFT,)), "The camera moves up."),
        ("Which way is the camera moving?", Motion(None), None),
        ("What is moving?", Motion("up", (GOES_LEFT,)), "Something moves left."),
        ("What is moving?", Motion("still"), None),
        ("How fast is the car?", Motion("still", (GOES_LEFT,)), None),
        ("Which way is the car going?", Motion("up", (GOES_LEFT,)), "It moves left."),
    ],
)
def test_an_open_question_about_motion_gets_only_what_was_measured(prompt, motion, reply):
    assert describe_motion(understand(prompt), motion, motion.movers) == reply
