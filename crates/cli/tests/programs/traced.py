import threading


def leaf(n):
    return n + 1


def fails():
    raise ValueError(leaf(0))


def numbers():
    yield from map(leaf, range(3))


class Model:
    def forward(self):
        try:
            fails()
        except ValueError:
            return sum(numbers())


def left_out():
    return Model().forward()


thread = threading.Thread(target=left_out)
thread.start()
thread.join()
print(left_out())
