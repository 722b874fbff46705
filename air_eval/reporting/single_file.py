"""What every page needs that is one file: templates that escape text, and pictures within the page."""

import base64
import io
import json
from typing import Any

import jinja2
from PIL import Image


def data_url(content: bytes, media_type: str) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def jpeg_url(picture: Image.Image, quality: int) -> str:
    buffer = io.BytesIO()
    picture.save(buffer, "JPEG", quality=quality, optimize=True)
    return data_url(buffer.getvalue(), "image/jpeg")


def render_template(template: str, /, **values: Any) -> str:
    """Fill in a file of `templates/`."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("air_eval.reporting"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_function"] = lambda data, **_: json.dumps(data, separators=(",", ":"))
    return environment.get_template(template).render(values)
