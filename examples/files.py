"""Files in, an image out: a bar chart of the sizes of what was sent.

python examples/files.py README.md LICENSE      # saves sizes.svg
"""

import asyncio
import sys
from html import escape

import envoi
from envoi import Part


@envoi.agent(output_modes=["image/svg+xml"])
async def chart(ctx: envoi.Context):
    """Charts the sizes of files."""
    files = [file for file in ctx.files if file.raw]
    if not files:
        return envoi.TaskStatus.input_required("Please attach some files.")
    largest = max(len(file.raw) for file in files)
    bars = "".join(
        f'<rect y="{at * 24}" width="{300 * len(file.raw) // largest}" height="20" fill="skyblue"/>'
        f'<text x="4" y="{at * 24 + 15}">{escape(file.filename)}</text>'
        for at, file in enumerate(files)
    )
    image = f'<svg xmlns="http://www.w3.org/2000/svg" width="300" height="{len(files) * 24}">{bars}</svg>'
    return Part(raw=image.encode(), filename="sizes.svg", media_type="image/svg+xml")


async def main(paths: list[str]) -> None:
    async with envoi.Client(chart) as client:
        reply = await client.send("Chart these", *map(Part.from_path, paths))
    print(f"Saved {reply.files[0].save('./').name}" if reply.files else reply.text)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1:]))
