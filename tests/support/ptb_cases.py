"""Awkward text and its tokens. The parity tests confirm each against the Java tokenizer."""

CASES = {
    "The man's dog can't swim.": "the man 's dog ca n't swim",
    "They cannot stop; we're gonna wait!": "they can not stop we 're gon na wait",
    "It’s the dogs' “big” day…": "it 's the dogs big day",
    "A t-shirt and/or a 3-year-old's hat": "a t-shirt and/or a 3-year-old 's hat",
    "Dr. Lee waves a U.S. flag at 5 p.m., etc.": "dr. lee waves a u.s. flag at 5 p.m. etc.",
    "It costs $5.50, or 1,000.25% more at 10:30": "it costs $ 5.50 or 1,000.25 % more at 10:30",
    "A car (red) and a bus [blue]": "a car -lrb- red -rrb- and a bus -lsb- blue -rsb-",
    "She stops,then runs.Then she sits": "she stops then runs.then she sits",
    "Wait -- what?! No — never...": "wait what ?! no never",
    "Plan B. The car wash. No. 5 says no.": "plan b the car wash no. 5 says no",
    "Rock 'n' roll at six o'clock in the '80s": "rock 'n' roll at six o'clock in the '80s",
    "A piñata at the CAFÉ, 3 1/2 feet up 😀": "a piñata at the café 3\xa01/2 feet up",
    "R&B by @drone #sky at www.example.com/sky": "r&b by @drone #sky at www.example.com/sky",
    "one\ntwo|||three\tfour": "one two | | | three four",
    "abc123!@#": "abc123!@#",
    "  ": "",
}
