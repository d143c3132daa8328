"""Usage: python -m packhorse.soa.host  (the command of a session's Service task)"""

from contextlib import suppress

if __name__ == "__main__":
    with suppress(KeyboardInterrupt):  # A short session ends while its last hosts are starting.
        from packhorse.soa.host.program import main

        main()
