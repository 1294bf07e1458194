// Choosing the best few of many, without sorting them all.
#include "common.h"

// Of equal keys, the first is the better.
static inline bool is_worse(const int64_t *keys, int64_t a, int64_t b) {
    return (keys[a] < keys[b]) | ((keys[a] == keys[b]) & (a > b));
}

// Puts `index` in the hole at `place` of a heap, whose worst is on top.
static void sink(const int64_t *keys, int64_t *heap, int64_t size, int64_t place, int64_t index) {
    for (int64_t child; (child = 2 * place + 1) < size; place = child) {
        child += child + 1 < size && is_worse(keys, heap[child + 1], heap[child]);
        if (!is_worse(keys, heap[child], index)) break;
        heap[place] = heap[child];
    }
    heap[place] = index;
}

void select_largest(int64_t *heap, const int64_t *keys, int64_t rows, int64_t length,
                    int64_t count) {
    for (; rows--; heap += count, keys += length) {
        for (int64_t i = count; i--;) sink(keys, heap, count, i, i);
        for (int64_t i = count, bar = keys[heap[0]]; i < length; i++)
            if (keys[i] > bar) sink(keys, heap, count, 0, i), bar = keys[heap[0]];
        for (int64_t size = count - 1; size > 0; size--) {
            int64_t worst = heap[0];
            sink(keys, heap, size, 0, heap[size]);
            heap[size] = worst;
        }
    }
}

static inline double area(const double *box) { return (box[2] - box[0]) * (box[3] - box[1]); }

static inline double shared_side(const double *a, const double *b) {
    double side = (a[2] < b[2] ? a[2] : b[2]) - (a[0] > b[0] ? a[0] : b[0]);
    return side > 0 ? side : 0;
}

int64_t suppress_boxes(int64_t *kept, int64_t count, int64_t most, const double *boxes,
                       int64_t first, int64_t end, float overlap) {
    for (int64_t next = first; next < end && count < most; next++) {
        const double *box = boxes + 4 * next;
        int64_t i = 0;
        for (; i < count; i++) {
            const double *other = boxes + 4 * kept[i];
            double shared = shared_side(box, other) * shared_side(box + 1, other + 1);
            if ((float)(shared / (area(box) + area(other) - shared)) > overlap) break;
        }
        if (i == count) kept[count++] = next;
    }
    return count;
}
