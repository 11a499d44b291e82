"""What a server listens on, who may call it, and its limits. `sonant --help` imports this."""

import re
from dataclasses import dataclass, field

from sonant.defaults import PAUSE_SECONDS
from sonant.errors import UsageError

_ORIGIN = re.compile(r"\*|[a-z][a-z0-9+.-]*://(\[[0-9a-f:.]+\]|[\w.-]+)(:\d+)?/?", re.I | re.A)


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The options of `sonant serve`, under the same names.

    Attributes:
        port: 0 takes any free port.
        api_key: If given, every request under `/v1` must have it.
        allow_origins: Other sites whose pages may call the server, as "https://example.org".
        model_name: What `/v1/models` and the page call the model.
        voice_name: What they call the voice, if one is served.
        pause_seconds: The pause that ends a phrase, in a stream that asks for no other.
        channels: "mix", "split" or the number of one, for an upload that asks for no other.
        track: The number or the language of an audio track, for an upload that asks for no other.
        max_uploads: Those arriving, waiting or running. Speech requests count too.
        idle_seconds: How long a client may send nothing, or leave its results unread.
    """

    host: str = "127.0.0.1"
    port: int = 8000
    api_key: str | None = field(default=None, repr=False)
    allow_origins: tuple[str, ...] = ()
    model_name: str = "sonant"
    voice_name: str = "voice"
    pause_seconds: float = PAUSE_SECONDS
    channels: int | str = "mix"
    track: int | str | None = None
    max_upload_mb: float = 4_000
    max_upload_seconds: float = 12 * 3_600
    max_uploads: int = 128
    max_stream_seconds: float = 7 * 24 * 3_600
    max_streams: int = 256
    max_speech_characters: int = 4_096
    idle_seconds: float = 60

    def __post_init__(self) -> None:
        from sonant.audio.recording import AudioSelection  # It imports NumPy and PyAV.

        AudioSelection.parse(self.channels, self.track)
        if not self.host:
            raise UsageError("--host is empty. Give 127.0.0.1, or 0.0.0.0 for every network.")
        if not 0 <= self.port <= 65_535:
            raise UsageError(f"--port must be from 0 to 65535, not {self.port}.")
        for name, value in vars(self).items():
            if name.startswith(("max_", "idle_")) and not 0 < value <= 1e9:
                option = "--" + name.replace("_", "-")
                raise UsageError(f"{option} must be above 0 and up to 1e9, not {value:g}.")
        if self.api_key is not None and not re.fullmatch(r"[!-~]+", self.api_key):
            raise UsageError(
                "The API key is empty, or has a space or a character outside ASCII, which a header "
                "cannot carry. Change --api-key or SONANT_API_KEY."
            )
        for origin in self.allow_origins:
            if not _ORIGIN.fullmatch(origin):
                raise UsageError(
                    "--allow-origin takes a scheme and a host with no path, such as "
                    f"https://example.org or http://localhost:3000, not {origin!r}."
                )

    @property
    def origins(self) -> list[str]:
        """`allow_origins`, as a browser spells them."""
        spelled = (origin.lower().rstrip("/") for origin in self.allow_origins)
        return [re.sub(r"^(http://.*):80$|^(https://.*):443$", r"\1\2", each) for each in spelled]
