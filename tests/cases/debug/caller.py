"""A client of sessions, whose argument says what it calls."""

import sys
import time

from packhorse.soa import Session


def square(number):
    result = number * number  # sent
    print("squared", number)  # after
    return result


def functions():
    with Session(min_hosts=2) as session:
        for _ in range(40):  # Until the broker takes calls to be quick, and sends many at once.
            session.submit(square, 0).result()
        busy = session.batch()  # client
        for _ in range(2):  # So that the others gather, and go out in parcels.
            busy.send(time.sleep, 0.3)
        busy.flush()
        calls = [session.submit(square, number) for number in range(1, 50)]
        total = 0  # submitted
        for call in calls:
            total += call.result()
        print("sum", total)


def service():
    hasty = {"idle_timeout_s": 0.5, "call_timeout_s": 0.5, "load_timeout_s": 0.5}
    with Session("quotes", durable=True, max_hosts=1, **hasty) as session:
        strike = 90  # opened
        print("quote", session.submit("quote", strike).result())


def waves():
    with Session(max_hosts=2, host_idle_s=0.1) as session:
        list(session.map(square, [1, 2]))
        print("ebb")  # ebb


globals()[sys.argv[1]]()
