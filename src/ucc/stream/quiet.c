/* Freeing, unpinning and closing mappings wait for all the process's streams, and meanwhile block
 * its other threads. With a stream that waits for another rank, that could be for ever. */
#include "ucc/stream/team.h"

static pthread_rwlock_t noise = PTHREAD_RWLOCK_INITIALIZER;
static pthread_mutex_t teams_lock = PTHREAD_MUTEX_INITIALIZER;
static ucs_list_t teams = { &teams, &teams };

void ucc_quiet_add(ucc_stream_team_t *st)
{
    pthread_mutex_lock(&teams_lock);
    ucs_list_append(&teams, &st->link);
    pthread_mutex_unlock(&teams_lock);
}

void ucc_quiet_remove(ucc_stream_team_t *st)
{
    pthread_mutex_lock(&teams_lock);
    ucs_list_remove(&st->link);
    pthread_mutex_unlock(&teams_lock);
}

bool ucc_quiet_has(uint64_t key)
{
    bool has_it = false;
    pthread_mutex_lock(&teams_lock);
    ucs_list_for_each (link, &teams)
        has_it |= ucs_container_of(link, ucc_stream_team_t, link)->key == key;
    pthread_mutex_unlock(&teams_lock);
    return has_it;
}

void ucc_noise_begin(void)
{
    pthread_rwlock_rdlock(&noise);
}

void ucc_noise_end(void)
{
    pthread_rwlock_unlock(&noise);
}

/* Only the driver knows whether a kernel of a mesh, or a graph, has yet to end. */
static bool may_wait(ucc_stream_team_t *st)
{
    if (__atomic_load_n(&st->status, __ATOMIC_ACQUIRE) != UCC_OK || !st->area)
        return false;
    if (st->mesh.is_on || st->script.last_capture)
        return !ucc_stream_team_is_idle(st);
    return !ucc_stream_has_ended(st, __atomic_load_n(&st->marks, __ATOMIC_ACQUIRE)) ||
           ucc_lead_is_awaited(st);
}

/* A rank may launch its graph at any moment, and another here would then be kept from its own. */
static bool launches_in_company(const ucc_stream_team_t *st)
{
    ucs_list_for_each (link, &teams) {
        const ucc_stream_team_t *other = ucs_container_of(link, ucc_stream_team_t, link);
        if (other != st && other->key == st->key && st->script.last_capture)
            return true;
    }
    return false;
}

bool ucc_quiet_begin(bool is_unasked)
{
    if (pthread_rwlock_trywrlock(&noise))
        return false;
    bool is_quiet = true;
    pthread_mutex_lock(&teams_lock);
    ucs_list_for_each (link, &teams) {
        ucc_stream_team_t *st = ucs_container_of(link, ucc_stream_team_t, link);
        is_quiet = is_quiet && !(is_unasked && launches_in_company(st)) && !may_wait(st);
    }
    pthread_mutex_unlock(&teams_lock);
    if (!is_quiet)
        ucc_quiet_end();
    return is_quiet;
}

void ucc_quiet_end(void)
{
    pthread_rwlock_unlock(&noise);
}
