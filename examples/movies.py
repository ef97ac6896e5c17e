"""Looks up films and people, and asks back when a name fits several.

TMDB_TOKEN=... envoi serve examples/movies.py      # the API Read Access Token of your TMDB account
envoi chat http://127.0.0.1:8000

This product uses the TMDB API but is not endorsed or certified by TMDB.
"""

import asyncio
import os

import httpx2

import envoi
from envoi import TaskStatus

PAGES, CHOICES = 3, 9  # a page has 20 results, the best first


@envoi.agent(name="Movies", input_modes=["text/plain"], retries=2)
async def movies(ctx: envoi.Context):
    """Tells you about a film or a person in film. Send a title or a name."""
    query, offered = " ".join(ctx.text.split()), ctx.state.get("offered", {})
    found = [offered[query]] if query in offered else await search(query) if query else []
    found = [each for each in found if each["name"].casefold() == query.casefold()] or found
    if len(found) == 1:
        yield f"{found[0]['label']}\n{found[0]['about']}"
    elif found:
        ctx.state["offered"] = offered = {str(at): each for at, each in enumerate(found[:CHOICES], 1)}
        listed = "".join(f"\n{number}. {each['label']}" for number, each in offered.items())
        yield TaskStatus.input_required(f"Which one? Give its number, or another name.{listed}")
    else:
        yield f"TMDB has no film or person called {query!r}."


async def search(query: str) -> list[dict]:
    if not os.environ.get("TMDB_TOKEN"):
        raise envoi.InternalError("This agent needs TMDB_TOKEN in its environment")
    address = os.environ.get("TMDB_URL", "https://api.themoviedb.org/3")
    headers, found = {"authorization": f"Bearer {os.environ['TMDB_TOKEN'].strip()}"}, {}
    async with httpx2.AsyncClient(base_url=address, headers=headers) as http:
        for number in range(1, PAGES + 1):
            page = await get(http, "/search/multi", query=query, page=number)
            # By id, since the ranking can shift between two pages.
            found |= {(each["media_type"], each["id"]): each for each in page["results"]}
            if number >= page["total_pages"]:
                break
    return [summary(each) for (kind, _), each in found.items() if kind in ("movie", "person")]


async def get(http: httpx2.AsyncClient, path: str, **params) -> dict:
    for pause in 1, 2, None:
        response = await http.get(path, params=params)
        if response.status_code not in (429, 502, 503, 504) or pause is None:
            break
        await asyncio.sleep(pause)
    if response.status_code == 401:
        raise envoi.InternalError("TMDB refused this agent's TMDB_TOKEN. It must be the long API Read Access Token.")
    if response.is_error:
        raise envoi.InternalError(f"TMDB answered with HTTP {response.status_code}. Try again later.")
    return response.json()


def summary(result: dict) -> dict:
    if result["media_type"] == "movie":
        label = f"{result['title']} ({(result.get('release_date') or 'undated').partition('-')[0]})"
        return {"name": result["title"], "label": label, "about": result.get("overview") or "No summary."}
    works = ", ".join(each.get("title") or each["name"] for each in result.get("known_for", []))
    label = f"{result['name']} ({result.get('known_for_department') or 'person'})"
    return {"name": result["name"], "label": label, "about": f"Known for {works}." if works else "No credits."}
