"""The folder in /var/tmp that a user gets where the state folder is under another user's control."""

import shutil
from pathlib import Path


def private_folder(state_dir, uid):
    key = 0xCBF29CE484222325
    for byte in bytes(Path(state_dir).resolve() / f"user-{uid}"):
        key = (key ^ byte) * 0x100000001B3 % 2**64
    return Path("/var/tmp").resolve() / f"aliquot-{uid}-{key >> 32:08x}"


def remove_private_folders(state_dir):
    for folder in Path(state_dir).glob("user-*"):
        shutil.rmtree(private_folder(state_dir, folder.name.removeprefix("user-")), ignore_errors=True)
