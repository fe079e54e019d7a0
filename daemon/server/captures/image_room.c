#include "daemon/server/captures/image_room.h"

struct search {
    GPtrArray *captures;
    struct mailbox *mailbox;
    void (*on_end)(void *user_data, uint64_t id, enum image_room room);
    void *user_data;
    uint64_t id;
    enum image_room room;
};

static void end_search(void *pointer)
{
    g_autofree struct search *search = pointer;
    search->on_end(search->user_data, search->id, search->room);
}

static void search_captures(void *pointer)
{
    struct search *search = pointer;
    for (guint i = 0; i < search->captures->len; i++) {
        struct capture *capture = search->captures->pdata[i];
        if (search->room != IMAGE_ROOM_MADE) {
            enum image_room room = pass_make_image_room(capture_pass(capture), i == 0);
            search->room = MAX(search->room, room);
        }
        capture_release(capture);
    }
    g_ptr_array_unref(search->captures);
    mailbox_post(search->mailbox, end_search, search);
}

void image_room_seek(GPtrArray *captures, struct mailbox *mailbox,
                     void (*on_end)(void *user_data, uint64_t id, enum image_room room),
                     void *user_data)
{
    const struct capture_setup *own = capture_settings(captures->pdata[0]);
    struct search search = {captures, mailbox, on_end, user_data, own->id, IMAGE_ROOM_NONE};
    pool_run(own->pool, search_captures, g_memdup2(&search, sizeof search));
}
