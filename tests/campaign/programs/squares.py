import time


def square(number):
    time.sleep(0.005)
    return number * number
