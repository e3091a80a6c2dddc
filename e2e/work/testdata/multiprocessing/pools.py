import multiprocessing
from multiprocessing.shared_memory import SharedMemory


def square(n):
    return n * n


def work(counter, memory, seen, queue):
    with counter.get_lock():
        counter.value += 1
    memory.buf[0] += 7
    seen["child"] = True
    queue.put("done")


if __name__ == "__main__":
    for method in "fork", "forkserver", "spawn":
        context = multiprocessing.get_context(method)
        with context.Pool(2) as pool:
            total = sum(pool.map(square, range(100)))
        counter, queue, memory = context.Value("i"), context.Queue(), SharedMemory(create=True, size=1)
        with context.Manager() as manager:
            seen = manager.dict()
            child = context.Process(target=work, args=(counter, memory, seen, queue))
            child.start()
            word = queue.get()
            child.join()
            print(method, total, word, counter.value, memory.buf[0], seen, child.exitcode)
        memory.close()
        memory.unlink()
