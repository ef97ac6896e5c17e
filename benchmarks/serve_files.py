"""The agent for files.py, or with REMOTE a gateway to it."""

import os

import envoi


@envoi.agent
async def copier(ctx):
    return await ctx.save_file(ctx.read_file(ctx.files[0]), name="out.bin")


server = envoi.Server(envoi.RemoteAgent(os.environ["REMOTE"]) if "REMOTE" in os.environ else copier)
