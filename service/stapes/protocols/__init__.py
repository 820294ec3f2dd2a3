"""Wire protocols, each a thin translation to and from `stapes.server.sessions`.

A listed module has a FastAPI `router`. It may have `refusal(error) -> Response`, which words
any `StapesError` that reaches its routes or leaves them: a wrong key, a bad option, overload.
"""

PROTOCOLS = (
    "native",  # one a line
    "openai",
    "openai_realtime",
    "deepgram",
    "vosk",
    "sherpa_onnx",
    "pathless",
)
