"""A FUSE file system that mirrors a flat directory, as a client of a network file system does.

The kernel gives each mount a page cache of its own, which it never revalidates. It reads a page
before modifying a part of it, and writes back whole pages. It also caches sizes and failed lookups
for an hour. Two mounts of one directory are therefore at least as incoherent as two NFS clients.
The message formats are those of <linux/fuse.h>.
"""

import errno
import os
import struct
import subprocess
import threading
from contextlib import contextmanager, suppress

import pytest

_CACHE_SECONDS = 3600
_MAX_WRITE_BYTES = 1 << 17
_REQUEST_HEADER = struct.Struct("<4xIQQ16x")  # opcode, request ID and node ID
_ROOT_NODE = 1
_UNANSWERED_OPCODES = (2, 36, 42)  # FORGET, INTERRUPT and BATCH_FORGET
_BIG_WRITES, _WRITEBACK_CACHE = 1 << 5, 1 << 16
_KEEP_CACHE = 1 << 1
_SET_SIZE = 1 << 3
_OPEN_REPLY = struct.pack("<QI4x", 0, _KEEP_CACHE)


class _Server:
    """Answers requests. A node ID is a descriptor of the file in the mirrored directory."""

    def __init__(self, directory):
        self._directory = directory
        self._nodes_by_inode = {}

    def serve_requests(self, device):
        handlers = {
            1: self._look_up_file,
            3: self._get_attributes,
            4: self._set_attributes,
            10: self._unlink_file,
            12: self._rename_file,
            14: lambda *_: _OPEN_REPLY,
            15: self._read_data,
            16: self._write_data,
            17: lambda *_: struct.pack("<5Q3I28x", *[1 << 20] * 5, 4096, 255, 4096),  # STATFS
            26: self._initialize_session,
            35: self._create_file,
        }
        with suppress(OSError):  # reading fails after the unmount
            while request := os.read(device, 2 * _MAX_WRITE_BYTES):
                opcode, request_id, node = _REQUEST_HEADER.unpack_from(request)
                if opcode in _UNANSWERED_OPCODES:
                    continue
                reply, status = b"", -errno.ENOSYS
                try:
                    if opcode in handlers:
                        reply, status = handlers[opcode](node, request[_REQUEST_HEADER.size :]), 0
                except OSError as error:
                    status = -error.errno
                os.write(device, struct.pack("<IiQ", 16 + len(reply), status, request_id) + reply)
        for descriptor in (device, *self._nodes_by_inode.values()):
            os.close(descriptor)

    def _initialize_session(self, *_):
        flags = _BIG_WRITES | _WRITEBACK_CACHE
        return struct.pack("<4I4xII36x", 7, 23, _MAX_WRITE_BYTES, flags, _MAX_WRITE_BYTES, 1)

    def _look_up_file(self, _, body):
        (path,) = self._parse_paths(body)
        if not path.exists():
            return struct.pack("<QQQ104x", 0, 0, _CACHE_SECONDS)
        inode = path.stat().st_ino
        if inode not in self._nodes_by_inode:
            self._nodes_by_inode[inode] = os.open(path, os.O_RDWR)
        node = self._nodes_by_inode[inode]
        header = struct.pack("<4Q8x", node, 0, _CACHE_SECONDS, _CACHE_SECONDS)
        return header + self._pack_attributes(node)

    def _get_attributes(self, node, _):
        return struct.pack("<Q8x", _CACHE_SECONDS) + self._pack_attributes(node)

    def _set_attributes(self, node, body):
        mask, size = struct.unpack_from("<I12xQ", body)
        if mask & _SET_SIZE:
            os.ftruncate(node, size)
        return self._get_attributes(node, body)

    def _create_file(self, node, body):
        self._parse_paths(body[16:])[0].touch()
        return self._look_up_file(node, body[16:]) + _OPEN_REPLY

    def _unlink_file(self, _, body):
        self._parse_paths(body)[0].unlink()
        return b""

    def _rename_file(self, _, body):
        source, target = self._parse_paths(body[8:])
        source.replace(target)
        return b""

    def _read_data(self, node, body):
        offset, size = struct.unpack_from("<8xQI", body)
        return os.pread(node, size, offset)

    def _write_data(self, node, body):
        (offset,) = struct.unpack_from("<8xQ", body)
        return struct.pack("<I4x", os.pwrite(node, body[40:], offset))

    def _parse_paths(self, body):
        return [self._directory / os.fsdecode(name) for name in body.split(b"\0")[:-1]]

    def _pack_attributes(self, node):
        status = self._directory.stat() if node == _ROOT_NODE else os.fstat(node)
        return struct.pack("<QQ44xII20x", node, status.st_size, status.st_mode, 1)


@contextmanager
def mount_client(directory, mount_point):
    """Mount `directory` for use by other processes, or skip the test."""
    if os.geteuid() or not os.access("/dev/fuse", os.W_OK):
        pytest.skip("mounting a FUSE file system requires root and /dev/fuse")
    device = os.open("/dev/fuse", os.O_RDWR)
    options = f"fd={device},rootmode=40000,user_id=0,group_id=0"
    command = ["mount", "-i", "-t", "fuse", "-o", options, "client", mount_point]
    if subprocess.run(command, pass_fds=[device], capture_output=True).returncode:
        os.close(device)
        pytest.skip("this machine does not allow mounting a FUSE file system")
    threading.Thread(target=_Server(directory).serve_requests, args=[device], daemon=True).start()
    try:
        yield mount_point
    finally:
        subprocess.run(["umount", "--lazy", mount_point], check=True)
