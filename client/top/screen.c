#include "client/top/screen.h"

#include <curses.h>
#include <locale.h>
#include <poll.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <unistd.h>
#include <wchar.h>

enum {
    PAIR_WARNING = 1,
    KEY_REDRAW = 'L' & 0x1f,
};

struct top_screen {
    SCREEN *terminal;
    struct event *input;
    struct event *resize;
    key_handler handler;
    void *user_data;
};

static void on_input(int fd, short events G_GNUC_UNUSED, void *user_data)
{
    const struct top_screen *screen = user_data;
    struct pollfd input = {.fd = fd};
    if (poll(&input, 1, 0) > 0) {
        screen->handler('q', screen->user_data);
        return;
    }
    for (int key = 0; (key = getch()) != ERR;) {
        if (key == KEY_REDRAW)
            clearok(curscr, true);
        screen->handler(key, screen->user_data);
    }
}

static void on_resize(int number G_GNUC_UNUSED, short events G_GNUC_UNUSED, void *user_data)
{
    const struct top_screen *screen = user_data;
    struct winsize size;
    if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0)
        resize_term(size.ws_row, size.ws_col);
    clearok(curscr, true);
    screen->handler(0, screen->user_data);
}

struct top_screen *screen_open(struct event_base *base, key_handler handler, void *user_data,
                               GError **error)
{
    setlocale(LC_CTYPE, "");
    SCREEN *terminal = newterm(NULL, stdout, stdin);
    if (!terminal) {
        g_set_error(error, G_FILE_ERROR, G_FILE_ERROR_FAILED,
                    "cannot drive a terminal of type '%s': set TERM, or use --once",
                    g_getenv("TERM") ?: "");
        return NULL;
    }
    cbreak();
    noecho();
    nodelay(stdscr, true);
    keypad(stdscr, true);
    set_escdelay(0);
    curs_set(0);
    if (!g_getenv("NO_COLOR") && start_color() == OK && use_default_colors() == OK)
        init_pair(PAIR_WARNING, COLOR_RED, -1);

    struct top_screen *screen = g_new(struct top_screen, 1);
    *screen = (struct top_screen){
        .terminal = terminal,
        .input = event_new(base, STDIN_FILENO, EV_READ | EV_PERSIST, on_input, screen),
        .resize = evsignal_new(base, SIGWINCH, on_resize, screen),
        .handler = handler,
        .user_data = user_data,
    };
    if (isatty(STDIN_FILENO))
        event_add(screen->input, NULL);
    event_add(screen->resize, NULL);
    return screen;
}

void screen_close(struct top_screen *screen)
{
    if (!screen)
        return;
    event_free(screen->input);
    event_free(screen->resize);
    endwin();
    delscreen(screen->terminal);
    g_free(screen);
}

static void paint_line(int row, const struct line *line)
{
    static const attr_t attributes[] = {
        [STYLE_PLAIN] = A_NORMAL,    [STYLE_TITLE] = A_BOLD,
        [STYLE_HEADING] = A_REVERSE, [STYLE_WARNING] = A_BOLD | COLOR_PAIR(PAIR_WARNING),
        [STYLE_HINT] = A_DIM,
    };
    move(row, 0);
    int used = 0;
    for (const char *text = line->text; *text; text = g_utf8_next_char(text)) {
        wchar_t character = (wchar_t)g_utf8_get_char(text);
        if (wcwidth(character) < 0)
            character = L'?'; /* the locale lacks it */
        used += wcwidth(character);
        if (used > COLS)
            break;
        addnwstr(&character, 1);
    }
    attr_t style = attributes[line->style];
    mvchgat(row, 0, -1, style & ~A_COLOR, (short)PAIR_NUMBER(style), NULL);
}

void screen_paint(const struct view *view)
{
    g_autoptr(GArray) page = page_compose(view, COLS, LINES);
    erase();
    for (int row = 0; row < MIN(LINES, (int)page->len); row++)
        paint_line(row, &g_array_index(page, struct line, row));
    refresh();
}
