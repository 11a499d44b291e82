"""From the packets of an open track to decoded frames, noting any damage on the way."""

import itertools
import re
from collections.abc import Iterator
from typing import cast

import av
import numpy as np
from av.audio.plane import AudioPlane
from numpy.typing import NDArray

from sonant.audio.container import OpenTrack, check_shape, demux, undecodable
from sonant.audio.mixing import ChannelLayout
from sonant.audio.timeline import (
    BROADCAST_FORMATS,
    MAX_TRUSTED_GAP_SECONDS,
    Frame,
    PacketTimeline,
    silence,
)

_DTYPES = {"u8": "u1", "s16": "i2", "s32": "i4", "s64": "i8", "flt": "f4", "dbl": "f8"}
# These are known only by a sync word, which any bytes hold here and there. A true stream has a
# run of frames that decode.
_SYNCED_FORMATS = {"aac", "ac3", "dts", "eac3", "loas", "mlp", "mp3", "mpeg", "truehd"}
_CONVINCING_RUN, _MAX_DOUBTFUL_FRAMES = 8, 1_000
_BROADCAST_SYNC = re.compile(
    rb"(?P<eac3>\x0b\x77)|(?P<aac>\xff[\xf0\xf1\xf8\xf9])|(?P<aac_latm>\x56[\xe0-\xff])"
    rb"|(?P<mp3float>\xff[\xe2-\xff])"
)
# What FLAC calls 3 to 8 channels unless a tag says otherwise.
_FLAC_LAYOUTS = {"3.0", "5.0(side)", "5.1(side)", "6.1", "7.1"}


class CannotSeekError(Exception):
    """A position in this file can be found only by decoding all that comes before it."""


class FrameReader:
    """One pass over the packets of a track.

    Attributes:
        has_bad_packet: Whether a packet could not be read or decoded.
        end: The timestamp at which the last packet ends.
    """

    def __init__(self, source: OpenTrack, silent_seconds: float = 0.0) -> None:
        self._source, self._format = source, source.format
        self.timeline = PacketTimeline(source, silent_seconds)
        self._tick = float(source.stream.time_base or 0)
        self._run = self._num_failures = 0
        self._codec: av.AudioCodecContext = source.stream.codec_context
        self._page: tuple[int, int] | None = None
        self._may_have_lost_data = self._format == "flac"
        self.has_bad_packet, self.end = False, 0.0

    @property
    def has_damage(self) -> bool:
        """A gap counts as damage too, in FLAC or after a missing Ogg page."""
        return self.has_bad_packet or (self.timeline.has_gaps and self._may_have_lost_data)

    def frames(self, seek_seconds: float) -> Iterator[Frame]:
        """Yield the frames from about `seek_seconds` on, and silence for those that are lost."""
        frames = self._decoded(seek_seconds)
        if self._format in _SYNCED_FORMATS:
            held = []
            for frame in itertools.islice(frames, _MAX_DOUBTFUL_FRAMES):
                held.append(frame)
                if self._run >= _CONVINCING_RUN:
                    break
            if self._run < _CONVINCING_RUN and self._num_failures > min(len(held) // 4, 1):
                if seek_seconds:
                    raise CannotSeekError
                raise undecodable(self._source.path, "no audio was found in it")
            yield from held
        yield from frames

    def _decoded(self, seek_seconds: float) -> Iterator[Frame]:
        self._codec.thread_count = 1  # Starting threads costs more than a clip does.
        if self._codec.name == "flac":
            self._codec.options = {"err_detect": "crccheck+explode"}
        is_broadcast = self._format in BROADCAST_FORMATS
        lost_seconds, shape, layout = 0.0, None, ChannelLayout(0)
        for packet in self._packets(seek_seconds):
            try:
                decoded = self._decode(packet)
            except av.FFmpegError:
                self._run, self._num_failures = 0, self._num_failures + 1
                # A recording of a broadcast starts in the middle of a frame.
                self.has_bad_packet |= not (is_broadcast and shape is None)
                # Elsewhere the timestamps tell what is lost, and more surely.
                if not is_broadcast and self._format not in {"flac", "ogg"}:
                    lost_seconds += (packet.duration or 0) * self._tick
                continue
            # A broadcast stamps only the first frame of a packet. FFmpeg guesses the others.
            is_stamped = not is_broadcast or packet.pos is not None or shape is None
            for each in decoded:
                self._run += 1
                if shape != (shape := (each.sample_rate, each.layout.name)):
                    check_shape(self._source.path, each.sample_rate, each.layout.nb_channels)
                    layout = self._layout(each.layout)
                time = each.pts * self._tick if is_stamped and each.pts is not None else None
                frame = Frame(_frame_samples(each), each.sample_rate, layout, time, packet.pos or 0)
                if 0 < lost_seconds <= MAX_TRUSTED_GAP_SECONDS:
                    # With a timestamp, this silence can be the first frame of a file.
                    lost_at = None if time is None else time - lost_seconds
                    yield from silence(frame, lost_seconds, lost_at)
                lost_seconds = 0.0
                yield frame

    def _decode(self, packet: av.Packet) -> list[av.AudioFrame]:
        """A broadcast may change its codec with the programme, and FFmpeg keeps the old decoder."""
        try:
            return self._codec.decode(packet)
        except av.FFmpegError:
            sync = _BROADCAST_SYNC.match(bytes(packet)) if self._format == "mpegts" else None
            if sync is None or sync.lastgroup == self._codec.name:
                raise
        codec = cast(av.AudioCodecContext, av.CodecContext.create(str(sync.lastgroup), "r"))
        frames, self._codec = codec.decode(packet), codec
        return frames

    def _packets(self, seek_seconds: float) -> Iterator[av.Packet]:
        container, stream, video = self._source.container, self._source.stream, self.timeline.video
        first_pts = int(seek_seconds / (stream.time_base or 1))
        # A seek in MP3 lands by estimate, so there the packets are counted, though not decoded.
        is_counting, durations = first_pts > 0 and self._format == "mp3", set()
        if first_pts > 0 and not is_counting:
            try:
                container.seek(first_pts + (stream.start_time or 0), stream=stream)
            except av.FFmpegError:  # This is how a FLAC file says that it ends before there.
                return
        try:
            for packet in demux(container, [stream, video] if video else [stream]):
                if video and packet.stream.index == video.index:
                    if packet.dts is not None:
                        time = float(packet.dts * packet.time_base)
                        self.timeline.push_video(time, packet.pos or 0)
                    continue
                if packet.pts is not None:
                    if not packet.size:  # It carries only a new header.
                        continue
                    self.end = (packet.pts + (packet.duration or 0)) * self._tick
                    if is_counting and packet.pts < first_pts:
                        durations.add(packet.duration)
                        if len(durations) > 1:  # FFmpeg notices a new rate some frames late.
                            raise CannotSeekError
                        continue
                if self._format == "ogg" and packet.pos is not None:
                    self._check_page_number(packet.pos)
                yield packet
        except av.InvalidDataError:
            self.has_bad_packet = True

    def _check_page_number(self, position: int) -> None:
        """FFmpeg drops a damaged Ogg page unannounced. Only its number tells that from a pause."""
        if self._page is None or position != self._page[0]:
            number = int.from_bytes(self._source.file.read_at(position + 18, 4), "little")
            self._may_have_lost_data |= self._page is not None and number > self._page[1] + 1
            self._page = position, number

    def _layout(self, layout: av.AudioLayout) -> ChannelLayout:
        count, codec = layout.nb_channels, self._source.stream.codec_context.name
        names = [channel.name for channel in layout.channels] if count > 2 else []
        if "FC" in names:
            lfe = tuple(n for n, name in enumerate(names) if name.startswith("LFE"))
            is_assumed = codec == "vorbis" or (codec == "flac" and layout.name in _FLAC_LAYOUTS)
            return ChannelLayout(count, centre=names.index("FC"), lfe=lfe, is_assumed=is_assumed)
        # Matroska has no place for the layout of PCM, and players take these for 5.1 and 7.1.
        if self._format == "matroska" and count in (6, 8) and set(names) == {"NONE"}:
            return ChannelLayout(num_channels=count, centre=2, lfe=(3,), is_assumed=True)
        return ChannelLayout(count)


def _frame_samples(frame: av.AudioFrame) -> NDArray:
    """A frame's samples as [channels, N], in the decoder's own type."""
    num_channels, num_samples, name = frame.layout.nb_channels, frame.samples, frame.format.name
    dtype = _DTYPES[name.removesuffix("p")]

    def plane(index: int, count: int) -> NDArray:
        return np.frombuffer(cast(bytes, AudioPlane(frame, index)), dtype, count)

    if num_channels > 1 and name.endswith("p"):
        return np.stack([plane(channel, num_samples) for channel in range(num_channels)])
    return plane(0, num_samples * num_channels).reshape(num_samples, num_channels).T
