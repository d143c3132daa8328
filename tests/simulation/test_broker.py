"""The real broker and ledger, with fake hosts and a fake client, under seeded faults."""

import random
from collections import Counter

import pytest

from packhorse import ServiceSettings
from packhorse.soa import wire
from packhorse.soa.broker.clients import Client
from packhorse.soa.broker.core import TICK_S, Broker
from packhorse.soa.broker.hosts import Host
from packhorse.soa.broker.ledger import Ledger

COUNT, DEADLY = 400, b"13"


class World:
    def __init__(self, seed, directory):
        self.random, self.directory = random.Random(seed), str(directory)
        self.settings = ServiceSettings(resend_limit=seed % 3, idle_timeout_s=1e6)
        self.unanswered, self.serial, self.position = {}, 0, 0
        self.responses, self.runs, self.is_complete = [], Counter(), False
        self.now = 0.0
        self.start()
        self.ask(wire.Open("b"))

    def start(self):
        self.ledger = Ledger(self.directory)
        self.ledger._db.execute("PRAGMA synchronous = OFF")
        self.broker = Broker(self.ledger, self.settings, True, self.now)
        self.outbox, self.parcels = [], {}
        self.reconnect()

    def reconnect(self):
        self.broker.clients.every.clear()
        self.client = client = Client("c", lambda message: self.outbox.append((client, message)))
        self.broker.clients.every.add(client)
        for serial, question in self.unanswered.items():
            self.broker.from_client(client, wire.Ask(serial, question), 0)

    def crash(self):
        """Before the commit, or after it and before anything is sent."""
        if self.random.random() < 0.5:
            self.broker.turn(self.now)
        self.ledger.close()
        self.start()

    def ask(self, question):
        self.serial += 1
        self.unanswered[self.serial] = question
        self.broker.from_client(self.client, wire.Ask(self.serial, question), 0)

    def add_host(self):
        host = Host(1, "n", lambda message: self.outbox.append((host, message)), lambda: None, 0)
        self.broker.hosts.every.add(host)
        self.broker.from_host(host, wire.Loaded(), 0)

    def lose_host(self):
        if self.parcels:
            self.broker.hosts.lose(host := self.random.choice(list(self.parcels)))
            self.runs.update(self.parcels.pop(host)[:1])

    def work(self):
        if not self.parcels:
            return
        payloads = self.parcels.pop(host := self.random.choice(list(self.parcels)))
        done = payloads[: self.random.randint(1, len(payloads))]
        self.runs.update(done)
        if DEADLY in done:
            self.broker.hosts.lose(host)
            return
        if kept := payloads[len(done) :][: self.random.randint(0, 1)]:
            self.parcels[host] = kept
        outcomes = [(wire.Status.RETURNED, payload) for payload in done]
        self.broker.from_host(host, wire.Results(outcomes, len(kept), 1e-4), 0)

    def turn(self):
        self.now += self.random.choice([0, TICK_S])
        self.broker.turn(self.now)
        sent, self.outbox[:] = list(self.outbox), []
        for peer, message in sent:
            if isinstance(message, wire.Work):
                self.parcels[peer] = message.payloads
            elif peer is self.client:
                assert not message.refusal
                if isinstance(self.unanswered.pop(message.serial), wire.Read):
                    self.responses += (r for p in message.pages for r in wire.decode_responses(p))
                    self.position, self.is_complete = message.position, message.is_last
        if not any(isinstance(each, wire.Read) for each in self.unanswered.values()):
            self.ask(wire.Read("b", self.position))


@pytest.mark.parametrize("seed", range(30))
def test_each_request_gets_exactly_one_response(seed, tmp_path):
    world, unsent = World(seed, tmp_path), [str(n).encode() for n in range(COUNT)]
    faults = [world.crash, world.reconnect, world.lose_host]
    for _ in range(50_000):
        if unsent and world.random.random() < 0.1:
            size = world.random.randint(1, 40)
            world.ask(wire.Send("b", [(each, each) for each in unsent[:size]]))
            if not (unsent := unsent[size:]):
                world.ask(wire.End("b"))
        if len(world.broker.hosts.every) < 3:
            world.add_host()
        world.random.choices([world.turn, world.work, *faults], [30, 30, 1, 1, 1])[0]()
        if world.is_complete:
            break
    world.ledger.close()

    assert sorted(int(tag) for *_, tag in world.responses) == list(range(COUNT))
    results = {tag: payload for status, payload, tag in world.responses if not status}
    assert DEADLY not in results
    assert list(results) == list(results.values())
    if not world.settings.resend_limit:
        assert max(world.runs.values()) == 1
    assert len(results) > COUNT * 0.7
