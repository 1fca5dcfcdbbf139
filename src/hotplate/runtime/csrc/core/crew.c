#include "core/crew.h"

#include <pthread.h>
#include <stdlib.h>

#include "core/system.h"

#define SPIN_NS 50000

typedef struct Hand {
    _Atomic uint32_t busy, sleepers;
    void (*function)(void *);
    void *item;
    struct Hand *next;
} Hand;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Hand *idle;

static void set_busy(Hand *hand, bool busy) {
    hand->busy = busy;
    announce_change(&hand->busy, &hand->sleepers);
}

static void *hand_main(void *argument) {
    for (Hand *hand = argument;; set_busy(hand, false)) {
        await_change(&hand->busy, false, &hand->sleepers, SPIN_NS, 0);
        hand->function(hand->item);
    }
    return NULL;
}

static Hand *hire(void) {
    pthread_mutex_lock(&lock);
    Hand *hand = idle;
    if (hand) idle = hand->next;
    pthread_mutex_unlock(&lock);
    if (hand) return hand;
    hand = new_aligned_record(sizeof *hand);
    if (start_thread("hotplate-device", hand_main, hand)) return hand;
    free(hand);
    return NULL;
}

static void dismiss(Hand *hands) {
    pthread_mutex_lock(&lock);
    while (hands) {
        Hand *hand = hands;
        hands = hand->next;
        hand->next = idle;
        idle = hand;
    }
    pthread_mutex_unlock(&lock);
}

Error *crew_run(void (*function)(void *item), void *items, size_t size, int count) {
    Hand *hands = NULL;
    for (int i = 1; i < count; i++) {
        Hand *hand = hire();
        if (!hand) {
            dismiss(hands);
            return error_new(RESOURCE_EXHAUSTED, "cannot start threads for %d devices", count);
        }
        hand->function = function;
        hand->item = (char *)items + i * size;
        hand->next = hands;
        hands = hand;
    }
    for (Hand *hand = hands; hand; hand = hand->next) set_busy(hand, true);
    function(items);
    for (Hand *hand = hands; hand; hand = hand->next) {
        await_change(&hand->busy, true, &hand->sleepers, SPIN_NS, 0);
    }
    if (hands) dismiss(hands);
    return NULL;
}

static void forget_hands(void) {
    pthread_mutex_init(&lock, NULL);
    idle = NULL;
}

__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(NULL, NULL, forget_hands);
}
