import json
import logging
import os

from stillframe.config import Config, merge_config
from stillframe.fleet.log import Log


def log_to(fd, **settings):
    return Log(merge_config(Config(), settings), fd)


def test_outside_text_loses_its_secrets_and_cannot_forge_a_line(tmp_path):
    with (tmp_path / "log").open("w") as file:
        scrubbed = log_to(file.fileno(), token="opensesame").scrubbed

    assert scrubbed("/https://ada:p@ss@shop.test/@ada?q=1") == "/https://***@shop.test/@ada?q=1"
    assert scrubbed("/render/https%3A%2F%2Fada%3Apass%40shop.test%2F") == "/render/https%3A%2F%2F***%40shop.test%2F"
    assert scrubbed("/a?access_token=1&b=opensesame") == "/a?access_token=***&b=***"
    assert scrubbed("a\n\x1b[2J\udc80").isprintable()


async def test_a_terminal_gets_text_and_anything_else_json():
    for (reader, writer), expected in ((os.openpty(), str), (os.pipe(), dict)):
        async with log_to(writer, workers=2):
            logging.getLogger("stillframe.test").warning("the %s is full", "disk")
        line = os.read(reader, 1_000).decode()
        os.close(reader)
        os.close(writer)

        if expected is dict:
            assert json.loads(line).items() >= {"level": "warning", "msg": "the disk is full"}.items()
        else:
            assert line.rstrip().endswith(": the disk is full")
