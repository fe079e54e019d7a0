#include "daemon/server/transport/mailbox.h"

#include "daemon/base/lock.h"

#include <errno.h>
#include <stdbool.h>
#include <sys/eventfd.h>
#include <unistd.h>

struct letter {
    void (*task)(void *);
    void *argument;
};

struct mailbox {
    int bell;
    struct event *event;
    struct mutex lock;
    GArray *letters;
};

static GArray *take_letters(struct mailbox *mailbox)
{
    WITH_MUTEX(&mailbox->lock);
    GArray *letters = mailbox->letters;
    mailbox->letters = g_array_new(false, false, sizeof(struct letter));
    return letters;
}

bool mailbox_empty_out(struct mailbox *mailbox)
{
    eventfd_t rings = 0;
    eventfd_read(mailbox->bell, &rings);
    g_autoptr(GArray) letters = take_letters(mailbox);
    for (guint i = 0; i < letters->len; i++) {
        const struct letter *letter = &g_array_index(letters, struct letter, i);
        letter->task(letter->argument);
    }
    return letters->len > 0;
}

static void on_bell(evutil_socket_t bell G_GNUC_UNUSED, short what G_GNUC_UNUSED, void *user_data)
{
    mailbox_empty_out(user_data);
}

struct mailbox *mailbox_new(struct event_base *loop)
{
    struct mailbox *mailbox = g_new0(struct mailbox, 1);
    mailbox->bell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (mailbox->bell < 0)
        g_error("cannot make an eventfd: %s", g_strerror(errno));
    mailbox->lock = MUTEX_OF(LOCK_MAILBOX);
    mailbox->letters = g_array_new(false, false, sizeof(struct letter));
    mailbox->event = event_new(loop, mailbox->bell, EV_READ | EV_PERSIST, on_bell, mailbox);
    event_add(mailbox->event, NULL);
    return mailbox;
}

void mailbox_free(struct mailbox *mailbox)
{

    event_free(mailbox->event);
    close(mailbox->bell);
    g_array_unref(mailbox->letters);
    g_free(mailbox);
}

void mailbox_post(struct mailbox *mailbox, void (*task)(void *), void *argument)
{
    WITH_MUTEX(&mailbox->lock);
    struct letter letter = {task, argument};
    g_array_append_val(mailbox->letters, letter);
    if (mailbox->letters->len == 1)
        eventfd_write(mailbox->bell, 1);
}
