"""Wire protocols, each a thin translation to and from `stapes.sessions.session`.

A listed module has a FastAPI `router`. It may have `refusal(error) -> Response`, which words
any `StapesError` that reaches its routes or leaves them: a wrong key, a bad option, overload.
"""

MODULES = (
    "native.live",  # one a line
    "openai.transcriptions",
    "openai.realtime",
    "deepgram.listen",
    "vosk",
    "sherpa_onnx",
    "vosk_or_sherpa",
)
