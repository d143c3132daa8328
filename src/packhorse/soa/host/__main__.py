"""Usage: python -m packhorse.soa.host  (the command of a session's Service task)"""

from packhorse.soa.host.program import main

if __name__ == "__main__":
    main()
