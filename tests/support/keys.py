from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat


def key_pair(authority, folder, host="127.0.0.1"):
    (folder / "pair.crt").write_bytes(authority.leaf_for(host).public_bytes(Encoding.PEM))
    (folder / "pair.key").write_bytes(
        authority.leaf_key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    )
    return {"cert": "pair.crt", "key_file": "pair.key"}
