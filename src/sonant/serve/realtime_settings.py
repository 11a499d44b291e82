"""The settings of a Realtime transcription session, as OpenAI's API names them."""

from typing import Annotated, Any, Literal, Self

import av
import msgspec
from av.audio.codeccontext import AudioCodecContext

from sonant.serve.errors import HTTPError
from sonant.serve.hints import Hints

_G711_CODECS, _G711_RATE = {"audio/pcmu": "pcm_mulaw", "audio/pcma": "pcm_alaw"}, 8_000
_PCM_RATE = 24_000
_LANGUAGE_FIELDS = {"language", "languages"}


class AudioFormat(msgspec.Struct):
    type: Literal["audio/pcm", "audio/pcmu", "audio/pcma"] = "audio/pcm"
    rate: int | None = None

    def __post_init__(self) -> None:
        self.rate = _G711_RATE if self.type in _G711_CODECS else self.rate or _PCM_RATE

    def to_pcm(self, audio: bytes) -> bytes:
        """16-bit little-endian samples."""
        if self.type not in _G711_CODECS or not audio:
            return audio
        decoder = av.CodecContext.create(_G711_CODECS[self.type], "r")
        assert isinstance(decoder, AudioCodecContext)
        decoder.sample_rate, decoder.layout = _G711_RATE, "mono"
        frames = decoder.decode(av.Packet(audio))
        return b"".join(frame.to_ndarray().astype("<i2").tobytes() for frame in frames)


class _Transcription(msgspec.Struct):
    language: str | None = None
    languages: tuple[str, ...] | None = None
    prompt: str | None = None
    keywords: tuple[str, ...] | None = None


class _TurnDetection(msgspec.Struct):
    type: Literal["server_vad", "semantic_vad"] = "server_vad"
    silence_duration_ms: Annotated[int, msgspec.Meta(ge=0, le=10**9)] | None = None


class InputSettings(msgspec.Struct):
    """`session.audio.input`. Without `turn_detection`, only a commit ends a turn."""

    format: AudioFormat = msgspec.field(default_factory=AudioFormat)
    transcription: _Transcription | None = None
    turn_detection: _TurnDetection | None = msgspec.field(default_factory=_TurnDetection)

    @property
    def hints(self) -> Hints:
        given = msgspec.structs.asdict(self.transcription or _Transcription())
        return Hints(**{name: value for name, value in given.items() if value})

    def updated(self, session: Any) -> Self:
        """With the fields that a `session.update` has. The others stay."""
        try:
            update = msgspec.convert(session, _Update)
            fields = msgspec.to_builtins(self)
            for name, value in update.audio.get("input", {}).items():
                is_part = name == "transcription" and isinstance(value, dict)
                if is_part and value.keys() & _LANGUAGE_FIELDS:  # Each replaces the other.
                    value = dict.fromkeys(_LANGUAGE_FIELDS) | value
                fields[name] = (fields[name] or {}) | value if is_part else value
            return msgspec.convert(fields, type(self))
        except msgspec.ValidationError as error:
            fix = 'Only sessions of the type "transcription" are served.'
            message = f"The session is not valid: {str(error)[:200]}. {fix}"
            raise HTTPError("invalid_value", message, "session") from error


class _Update(msgspec.Struct):
    type: Literal["transcription"] = "transcription"
    audio: dict[str, dict[str, Any]] = {}
