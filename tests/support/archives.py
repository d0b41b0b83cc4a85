"""Archives of a folder, written by the standard library."""

import io
import tarfile
import zipfile


def zipped(folder, path, compression=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", compression) as archive:
        for file in sorted(folder.rglob("*")):
            archive.write(file, file.relative_to(folder.parent))
    return path


def tarred(folder, path, mode="w", **options):
    with tarfile.open(path, mode, **options) as archive:
        archive.add(folder, folder.name)
    return path


def add_bytes(archive, name, data):
    member = tarfile.TarInfo(name)
    member.size = len(data)
    archive.addfile(member, io.BytesIO(data))


def tarred_by_subject(folder, path):
    """As GazeCapture comes: a plain tar of one .tar.gz for each subfolder, whose files are in no useful order."""
    with tarfile.open(path, "w") as outer:
        for subject in sorted(entry for entry in folder.iterdir() if entry.is_dir()):
            packed = io.BytesIO()
            with tarfile.open(fileobj=packed, mode="w:gz", compresslevel=1) as inner:
                for file in sorted(subject.rglob("*"), key=lambda file: file.name[::-1]):
                    inner.add(file, file.relative_to(folder), recursive=False)
            add_bytes(outer, f"{subject.name}.tar.gz", packed.getvalue())
    return path
