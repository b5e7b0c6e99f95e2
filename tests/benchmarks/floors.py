"""The least that each job could cost: bare commands, with no features and no handling of errors."""

import asyncio
import json
import socket

import hiredis
from django.db import connection

COUNT = "local n = redis.call('INCR', KEYS[1]) if n == 1 then redis.call('EXPIRE', KEYS[1], 60) end return n"
UNLOCK = "if redis.call('GET', KEYS[1]) == ARGV[1] then return redis.call('DEL', KEYS[1]) end return 0"


class Raw(asyncio.Protocol):
    """A socket to Redis, and another for async calls."""

    def __init__(self, port):
        self.address = "127.0.0.1", port
        self.socket = socket.create_connection(self.address)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.reader = hiredis.Reader()
        self.transport = self.reply = None

    def call(self, *command):
        self.socket.sendall(hiredis.pack_command(command))
        while (reply := self.reader.gets()) is False:
            self.reader.feed(self.socket.recv(65536))
        assert not isinstance(reply, Exception), reply
        return reply

    def pipeline(self, commands):
        self.socket.sendall(b"".join(map(hiredis.pack_command, commands)))
        for _ in commands:
            while self.reader.gets() is False:
                self.reader.feed(self.socket.recv(65536))

    async def acall(self, *command):
        loop = asyncio.get_running_loop()
        if self.transport is None:
            self.transport, _ = await loop.create_connection(lambda: self, *self.address)
        self.reply = loop.create_future()
        self.transport.write(hiredis.pack_command(command))
        return await self.reply

    def data_received(self, data):
        self.reader.feed(data)
        if (reply := self.reader.gets()) is not False:
            self.reply.set_result(reply)

    def script(self, source, keys=1):
        """The start of a command that runs it."""
        return "EVALSHA", self.call("SCRIPT", "LOAD", source), keys

    def close(self):
        self.socket.close()
        if self.transport:
            self.transport.abort()


def sql(statement, params=None):
    with connection.cursor() as cursor:
        cursor.execute(statement, params)
        return cursor.fetchall() if cursor.description else cursor.rowcount


class Table:
    """Payloads in a table with no index but its primary key."""

    def __init__(self):
        sql("DROP TABLE IF EXISTS bare; CREATE TABLE bare (id bigserial PRIMARY KEY, data text)")

    def insert(self, payload):
        sql("INSERT INTO bare (data) VALUES (%s)", [json.dumps(payload)])

    def insert_many(self, payloads):
        sql("INSERT INTO bare (data) SELECT json_array_elements(%s)", [json.dumps(payloads)])

    def refill(self, payloads):
        sql("TRUNCATE bare")
        self.insert_many(payloads)

    def batches(self):
        oldest = "SELECT id FROM bare ORDER BY id LIMIT 1000 FOR UPDATE SKIP LOCKED"
        while rows := sql(f"DELETE FROM bare WHERE id = ANY(ARRAY({oldest})) RETURNING data"):
            yield [data for (data,) in rows]
