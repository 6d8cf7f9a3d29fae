"""Logs in with Paho, Proton, grpcio and HTTP, by tokens from its own issuer or through LDAP."""

import base64
import http.client
import http.server
import json
import queue
import ssl
import subprocess
import sys
import threading
import time
import urllib.error
import urllib.request

import grpc
import jwt
import proton
import proton.utils
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from paho.mqtt import client as mqtt

PART, BINARY, HOST, FOLDER = sys.argv[1:]
PATIENCE = 50
OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))
KEYS = {
    "first": rsa.generate_private_key(65537, 2048),
    "second": ec.generate_private_key(ec.SECP256R1()),
}
published = ["first"]


class Issuer(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        forms = {
            "first": jwt.algorithms.RSAAlgorithm,
            "second": jwt.algorithms.ECAlgorithm,
        }
        keys = [
            forms[name].to_jwk(KEYS[name].public_key(), as_dict=True) | {"kid": name}
            for name in published
        ]
        unusable = [{"kty": "new"}, {"kty": "oct", "k": "c2VjcmV0", "kid": "first"}]
        body = json.dumps({"keys": unusable + keys}).encode()
        self.send_response(200 if published else 500)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def start_issuer():
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(f"{FOLDER}issuer.pem", f"{FOLDER}issuer.key")
    server = http.server.HTTPServer((HOST, 18443), Issuer, bind_and_activate=False)
    server.socket.bind((HOST, 18443))
    server.socket = context.wrap_socket(server.socket, server_side=True)
    server.server_activate()
    threading.Thread(target=server.serve_forever, daemon=True).start()


def token(kid="first", key=None, algorithm=None, **changes):
    claims = {
        "iss": "https://issuer.test",
        "aud": ["other", "martlet"],
        "sub": "alice",
        "exp": int(time.time()) + 600,
        "realm": {"roles": ["sales", "viewer"]},
    } | changes
    payload = json.dumps({k: v for k, v in claims.items() if v is not None}).encode()
    algorithm = algorithm or {"first": "RS256", "second": "ES256"}[kid]
    key = None if algorithm == "none" else key or KEYS[kid]
    return jwt.api_jws.encode(payload, key, algorithm, {"kid": kid})


def paho(user, password, version=mqtt.MQTTv5):
    """The client, and a queue of its reason codes."""
    codes = queue.Queue()
    client = mqtt.Client(
        mqtt.CallbackAPIVersion.VERSION2, protocol=version, reconnect_on_failure=False
    )
    client.username_pw_set(user, password)
    client.on_connect = lambda *answer: codes.put(answer[3].value)
    client.on_disconnect = lambda *answer: codes.put(answer[3].value)
    client.on_publish = lambda *answer: codes.put(answer[3].value)
    client.connect(HOST, 11883)
    client.loop_start()
    return client, codes


def amqp(user, password):
    return proton.utils.BlockingConnection(
        f"amqp://{HOST}:15672",
        user=user,
        password=password,
        allowed_mechs="PLAIN",
        allow_insecure_mechs=True,
        timeout=PATIENCE,
    )


def header(user, password):
    basic = base64.b64encode(f"{user}:{password}".encode()).decode()
    return f"Basic {basic}" if user else f"Bearer {password}"


def http_call(user, password, route="whoami", body=None):
    headers = {
        "Authorization": header(user, password),
        "Content-Type": "application/json",
    }
    url = f"http://{HOST}:19089/api/v1/{route}"
    try:
        return OPENER.open(urllib.request.Request(url, body, headers))
    except urllib.error.HTTPError as refusal:
        return refusal


def grpc_error(user, password):
    options = [("grpc.enable_http_proxy", 0)]
    with grpc.insecure_channel(f"{HOST}:14300", options) as channel:
        unsubscribe = channel.unary_unary("/martlet.v1.Broker/Unsubscribe")
        try:
            unsubscribe(b"", metadata=[("authorization", header(user, password))])
        except grpc.RpcError as error:
            return error


def is_admitted(user, password):
    """It may then publish on `sales`, and nowhere else."""
    client, codes = paho(user or "anyone", password)
    assert codes.get(timeout=PATIENCE) == 0
    for topic, is_allowed in [("sales", True), ("wages", False)]:
        client.publish(topic, "x", qos=1)
        assert (codes.get(timeout=PATIENCE) != 0x87) == is_allowed
    client.disconnect()
    assert paho(user or "anyone", password, mqtt.MQTTv311)[1].get(timeout=PATIENCE) == 0
    connection = amqp(user or "anyone", password)
    connection.create_sender("sales").send(proton.Message("x"))
    connection.close()
    assert grpc_error(user, password).code() == grpc.StatusCode.INVALID_ARGUMENT


def is_refused(user, password):
    assert paho(user or "anyone", password)[1].get(timeout=PATIENCE) == 0x87
    answer = http_call(user, password)
    assert answer.status == 401
    told = json.load(answer)["error"]
    assert told == "not authorized (2035): log in as an administrator"
    if len(password) < 4000:
        assert grpc_error(user, password).details() == "not authorized (2035)"
        try:
            amqp(user or "anyone", password)
        except proton.ConnectionException:
            return
        raise AssertionError("AMQP has admitted it")


def martlet(login, *arguments):
    environment = {"MARTLET_SERVER": f"{HOST}:14300", "MARTLET_TOKEN": login}
    return subprocess.Popen(
        [BINARY, *arguments], env=environment, stderr=subprocess.PIPE, text=True
    )


def eventually(holds):
    end = time.time() + PATIENCE
    while not holds():
        assert time.time() < end
        time.sleep(0.1)


def tokens():
    start_issuer()
    is_admitted(None, token())
    large = token(padding="x" * 22_000)
    assert martlet(large, "pub", "sales", "x").wait(PATIENCE) == 0
    who = json.load(http_call(None, token()))
    assert (who["user"], who["role"]) == ("alice", "viewer")
    assert http_call(None, token(), "reload", b"{}").status == 403

    published.append("second")
    is_admitted(None, token("second"))
    published.remove("first")
    eventually(lambda: http_call(None, token()).status == 401)

    published.clear()
    eventually(lambda: http_call(None, token()).status == 503)
    is_admitted(None, token("second"))
    published.append("second")

    end = int(time.time()) + 8
    brief = token("second", exp=end, realm={"roles": ["sales", "admin"]})
    _client, codes = paho("anyone", brief)
    connection = amqp("anyone", brief)
    subscriber = martlet(brief, "sub", "quiet")
    watch = http_call(None, brief, "watch", b'{"topic": "quiet"}')
    assert [codes.get(timeout=PATIENCE) for _ in range(2)] == [0, 0xA0]
    assert time.time() >= end
    assert "the token has expired" in subscriber.communicate(timeout=PATIENCE)[1]
    for wait in [watch.read, lambda: connection.wait(lambda: False)]:
        try:
            wait()
            raise AssertionError("it has ended without an error")
        except (http.client.IncompleteRead, proton.ConnectionException):
            pass

    durable = ["sub", "sales", "--durable", "d", "--client-id", "app", "--count", "0"]
    assert martlet(token("second"), *durable).wait() == 0
    assert martlet(token("second", sub="mallory"), *durable).wait() == 1


def bad_tokens():
    assert http_call(None, token()).status == 503
    start_issuer()
    eventually(lambda: http_call(None, token()).status == 200)
    now, (head, _, signature) = int(time.time()), token().split(".")
    for bad in [
        token(exp=now - 3600),
        token(exp=now - 1),
        token(exp=None),
        token(exp="never"),
        token(nbf=now + 3600),
        token(aud="other"),
        token(aud=None),
        token(iss="https://other.test"),
        token(algorithm="none"),
        token(algorithm="HS256", key="secret" * 8),
        token(algorithm="RS512"),
        token(key=rsa.generate_private_key(65537, 2048)),
        ".".join([head, token(sub="bob").split(".")[1], signature]),
        token(sub="root"),
        token(sub="anonymous"),
        token(sub=None),
        token(sub="a\nb"),
        token(realm={"roles": [1]}),
        token(realm={"roles": [str(number) for number in range(257)]}),
        token(padding="x" * 33_000),
        "nonsense",
    ]:
        is_refused(None, bad)
    assert http_call(None, token(realm=None)).status == 401


def ldap():
    is_admitted("alice", "alice-pw")
    is_admitted("b(o)b*", "bob-pw")
    who = json.load(http_call("ALICE", "alice-pw"))
    assert (who["user"], who["role"]) == ("alice", "viewer")
    assert http_call("b(o)b*", "bob-pw").status == 401
    for user, password in [
        ("alice", "wrong"),
        ("ali*", "alice-pw"),
        ("*)(uid=alice", "alice-pw"),
        ("\\61lice", "alice-pw"),
        ("{dn}", "alice-pw"),
        ("twin", "twin-pw"),
        ("root", "other-pw"),
        ("ROOT", "other-pw"),
    ]:
        is_refused(user, password)
    assert paho("alice", "")[1].get(timeout=PATIENCE) == 0x87
    assert http_call("alice", "").status == 401


{"tokens": tokens, "bad_tokens": bad_tokens, "ldap": ldap}[PART]()
