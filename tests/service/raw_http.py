"""Requests that an HTTP library would not send: incomplete, stalled or abandoned."""

import http.client
import json
import socket


def start_upload(server, route, length, first_bytes=b"", **headers):
    connection = http.client.HTTPConnection("127.0.0.1", server.port, timeout=60)
    connection.putrequest("POST", route)
    for name, value in {"Content-Length": length, **headers}.items():
        connection.putheader(name, value)
    connection.endheaders(first_bytes)
    return connection


def read_json_response(connection):
    response = connection.getresponse()
    return response.status, json.loads(response.read())


def read_log_lines(server):
    lines = server.log.read_text().splitlines(keepends=True)
    return [json.loads(line) for line in lines if line.startswith("{") and line.endswith("\n")]


def build_head(line, headers):
    lines = [f"{line} HTTP/1.1", "Host: localhost", *map(": ".join, headers.items())]
    return "\r\n".join([*lines, "\r\n"]).encode()


def build_post(body, **headers):
    return build_head("POST /decode", {"Content-Length": str(len(body)), **headers}) + body


def open_connection(server):
    connection = socket.create_connection(("127.0.0.1", server.port), 20)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return connection, connection.makefile("rb")


def read_response(stream):
    status = int(stream.readline().split()[1])
    length = int(http.client.parse_headers(stream).get("Content-Length", 0))
    return status, stream.read(length)
