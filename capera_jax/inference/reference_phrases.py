"""The phrases against which a phrase's match with a picture is measured.

They are a general list of places, things and doings, and were not fitted to any labels. Whatever a
picture shows, a few of them should describe it roughly.
"""

_LINES = """
a forest, a meadow, farmland, an orchard, a desert, mountains, a valley, cliffs, rocks, snow,
a beach, the ocean, a river, a lake, a marsh, an island, the sky, clouds, fog, a sunset, the night,
mud, bushes, flowers, a garden, a park, a city, a village, a suburb, a street, a highway,
a crossroads, a footpath, a railway, a bridge, a car park, an airport, a harbour, a factory,
a warehouse, a building site, a quarry, a power station, a stadium, a sports ground, a golf course,
a swimming pool, a playground, a market, a church, a castle, a tower, skyscrapers, houses, a roof,
a wall, a fence, a tent, ruins, rubbish, power lines, street lights, a sign, a flag, a statue,
a car, a truck, a bus, a train, a tractor, a bicycle, a motorcycle, a boat, an aircraft, a machine,
a man, a woman, a child, a crowd, a face, hands, a dog, a cat, a horse, cattle, a bird, fish,
an insect, a wild animal, a kitchen, a living room, a bedroom, an office, a classroom, a shop,
a workshop, a stage, a studio, a table, a chair, a door, a window, food, a drink, clothes, a toy,
a book, tools, a phone, a computer, a musical instrument, a ball, a box, people talking,
someone walking, someone cooking, dancing, a ball game, a race, a concert, a ceremony, traffic,
an accident, a storm, a cartoon, a video game, a map, a painting, text, a logo, a pattern, shadows
"""
REFERENCE_PHRASES = tuple(phrase.strip() for phrase in _LINES.split(","))
