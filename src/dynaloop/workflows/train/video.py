"""Filming a policy's first measured episode, for the report."""

from base64 import b64encode
from io import BytesIO
from typing import Any

import gymnasium as gym
import numpy as np

from dynaloop.core.ownership import action_repeat

MAX_FRAMES, MAX_SIDE = 240, 480


class Camera(gym.Wrapper):
    """Once it has many frames, it keeps every other one, so a long episode is still seen whole."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self._frames: list[Any] = []
        self._episodes, self._steps, self._stride, self._failure = 0, 0, 1, ""

    def _shoot(self) -> None:
        from PIL import Image

        if self._episodes > 1 or self._steps % self._stride or self._failure:
            return
        try:
            frame = Image.fromarray(np.array(self.env.render(), np.uint8))
        except Exception as error:  # no reason to lose the measurement
            self._failure = f"{type(error).__name__}: {error!s:.200}"
            return
        frame.thumbnail((MAX_SIDE, MAX_SIDE))
        self._frames.append(frame)
        if len(self._frames) > MAX_FRAMES:
            self._frames, self._stride = self._frames[::2], 2 * self._stride

    def reset(self, **options: Any) -> tuple[Any, dict[str, Any]]:
        answer = self.env.reset(**options)
        self._episodes += 1
        self._shoot()
        return answer

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        answer = self.env.step(action)
        self._steps += 1
        self._shoot()
        return answer

    def video(self) -> dict[str, str]:
        """An animated WebP in base 64, or what went wrong."""
        if self._failure or not self._frames:
            return {"failure": self._failure}
        steps_a_second = (self.metadata.get("render_fps") or 10) / action_repeat(self.env)
        duration, file = max(1000 * self._stride / steps_a_second, 20), BytesIO()
        first, *rest = self._frames
        first.save(
            file,
            "WEBP",
            save_all=True,
            append_images=rest,
            duration=round(duration),
            loop=0,
            quality=60,
        )
        return {"webp": b64encode(file.getvalue()).decode()}
