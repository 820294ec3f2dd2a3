"""Sentences from templates, for what callers say and transcripts seldom hold.

Digit strings, spelled letters, dates, short answers, commands and the menus of phone lines.
"""

import random
import re
import string

SENTENCES = 60_000

# `<name>` stands for a choice from that rule, `[...]` is said half the time, and `{name}` is a
# run of two to ten.
_RULES = {
    "sentence": "<digits>|<digits>|<spelling>|<when>|<answer>|<answer>|<menu>|<menu>|<notice>|"
    "<notice>|<request>|<command>",
    "digit": "zero|oh|one|two|three|four|five|six|seven|eight|nine",
    "key": "one|two|three|four|five|six|seven|eight|nine|zero|star|pound|the <sign> key",
    "sign": "star|pound|hash",
    "group": "<digit>|<digit>|<digit>|<digit>|<digit>|<digit>|<digit>|<digit>|<pair>",
    "pair": "double <digit>|<number>|<number>",
    "number": "|".join(map(str, range(10, 100))),
    "letter": "|".join(string.ascii_lowercase),
    "symbol": "<letter>|<letter>|<digit>|<digit>|<digit>",
    "code word": "alpha|bravo|charlie|delta|echo|foxtrot|golf|hotel|india|juliet|kilo|lima|mike|"
    "november|oscar|papa|quebec|romeo|sierra|tango|uniform|victor|whiskey|x ray|yankee|zulu",
    "id": "phone number|account number|card number|order number|extension|zip code|pin|password|"
    "reference number|confirmation number|policy number|member id|security code|date of birth",
    "digits": "{digit}|{group}|{group}|<digit>|<number>|<lead in> {group}|"
    "one eight hundred {digit}|extension {digit}|<digit> hundred [and] <number>|"
    "<number> thousand [<digit> hundred]|<number> dollars [and <number> cents]",
    "lead in": "my <id> is|the <id> is|it's|that's|the number is|call me [back] at|it ends in",
    "spelling": "{letter}|<letter>|<letter>|that's {letter}|it's spelled {letter}|{symbol}|"
    "<lead in> {symbol}|{code word}|<letter> as in <code word>|capital <letter>|"
    "{letter} at <mail> dot <domain>|w w w dot|<punctuation>|{symbol} dash {symbol}",
    "mail": "gmail|yahoo|outlook|hotmail|example",
    "domain": "com|com|com|org|net",
    "punctuation": "dash|dot|slash|underscore|space|comma|period|question mark|plus|minus|at sign",
    "month": "January|February|March|April|May|June|July|August|September|October|November|"
    "December",
    "weekday": "monday|tuesday|wednesday|thursday|friday|saturday|sunday",
    "day": "|".join(f"{day}th" for day in range(1, 32)),
    "year": "|".join(map(str, range(1940, 2036))),
    "hour": "|".join(map(str, range(1, 13))),
    "time": "<hour> [<minute>] <half>|<hour> o'clock|<hour> <minute>|noon|midnight",
    "minute": "fifteen|thirty|thirty|forty five|oh five|ten|twenty",
    "half": "a m|p m|p m|in the morning|in the afternoon|in the evening",
    "when": "<month> <day> [<year>]|the <day> of <month> [<year>]|<weekday> [at <time>]|<month>|"
    "<weekday> <month> <day>|[at] <time>|<near day> [at <time>]|<day>|<number> <unit>",
    "near day": "today|tomorrow|yesterday|tonight|next <weekday>|this <weekday>|last <weekday>",
    "unit": "seconds|minutes|hours|days|weeks|months|years",
    "answer": "<yes>|<no>|<yes> [<yes>] [<thanks>]|<no> <thanks>|<thanks> [<bye>]|<bye>|<hello>|"
    "<pardon>",
    "yes": "yes|yes|yeah|yep|sure|ok|correct|that's right|that's correct|yes please|mhm|uh huh|"
    "of course|sounds good|that works|go ahead",
    "no": "no|no|nope|not really|not yet|that's wrong|i don't know|i'm not sure|maybe|never mind",
    "thanks": "thanks|thank you|thank you very much|thanks a lot|that's all",
    "bye": "bye|goodbye|bye bye|have a nice day|take care|see you later",
    "hello": "hello|hi|hey|good morning|good afternoon|hello can you hear me|hi how are you|"
    "hello this is a test|testing one two three",
    "pardon": "sorry|pardon|can you repeat that|say that again|hold on|one moment [please]|wait",
    "team": "sales|billing|technical support|customer service|reservations|appointments|claims|"
    "the pharmacy|the front desk|an operator|an agent|a representative",
    "thing": "message|call|order|account|appointment|payment|reservation|request|number|address|"
    "password|subscription|selection|recording|conference|meeting|voicemail|card|settings",
    "verb": "cancel|change|confirm|check|review|save|delete|update|repeat|hear|record|add",
    "goal": "<verb> your <thing>|<verb> this <thing>|<verb> a <thing>|speak to <team>|continue|"
    "leave a message|make a payment|hear these options again|go back|return to the main menu|"
    "check your balance|exit|try again|join the <thing>",
    "menu": "for <team> [please] press <key>|to <goal> [please] press <key>|"
    "press <key> to <goal>|press <key> for <team>|if you would like to <goal> press <key> [now]|"
    "[please] <give> your <id> [followed by the <sign> key]|otherwise <wait>|press or say <key>",
    "give": "enter|enter|say|dial|say or enter|re enter",
    "wait": "[please] stay on the line|please hold|[please] hang up|please wait|"
    "[please] try again [later]|please call back later",
    "state": "saved|cancelled|confirmed|changed|deleted|received|sent|recorded|transferred",
    "status": "available|unavailable|busy|valid|invalid|incorrect|locked|full|empty|on hold|muted",
    "notice": "thank you for <patience>|<wait>|your <thing> has been <state>|"
    "[i'm sorry] that <id> is [not] <status>|the <thing> is [currently] [not] <status>|"
    "this call may be recorded|we are open <weekday> to <weekday> from <time> to <time>|"
    "you have <hour> [new] messages|please hold while i transfer you to <team>|"
    "how can i help you [today]|is there anything else i can help you with|"
    "can i have your <id> [please]|could you spell that [for me]|"
    "please leave your name and number after the <tone>",
    "tone": "tone|beep",
    "patience": "calling|holding|waiting|your patience",
    "request": "<wish> <verb> my <thing>|<wish> speak to <team>|<team> [please]|"
    "i'm calling about my <thing>|i have a question about my <thing>|i forgot my <id>",
    "wish": "i'd like to|i want to|i need to|can i",
    "device": "lights|light|kitchen lights|bedroom light|living room lights|fan|tv|music|heating",
    "command": "turn <switch> the <device>|turn the <device> <switch>|<button>|<button>|"
    "set a timer for <number> minutes|set an alarm for <time>|what time is it|"
    "what's the weather [like] <near day>|play some music|remind me <near day> at <time>",
    "switch": "on|off|on|off|up|down",
    "button": "stop|start|pause|play|next|previous|go back|cancel|help|repeat|left|right|up|down|"
    "volume up|volume down|mute|open|close",
}
_CHOICES = {name: rule.split("|") for name, rule in _RULES.items()}


def generated_sentences() -> list[str]:
    chance = random.Random(0)

    def say(name: str) -> str:
        text = chance.choice(_CHOICES[name])
        text = re.sub(r"\[(.*?)\]", lambda part: chance.choice((part[1], "")), text)
        text = re.sub(r"\{(.*?)\}", lambda run: f"<{run[1]}> " * chance.randint(2, 10), text)
        return re.sub(r"<(.*?)>", lambda rule: say(rule[1]), text)

    return [say("sentence") for _ in range(SENTENCES)]
