/* Proof that the CUDA stand-in catches our mistakes. Each kernel here is run as it should be, and
 * then with one thing wrong. */
#include "gpu.h"

#ifdef CUDA_STAND_IN
#include "kir/async.h"
#include "kir/mma.h"

enum { THREADS = 128, VECTOR_BYTES = 16, BYTES = THREADS * VECTOR_BYTES };

typedef struct sketch {
    kir_builder *b;
    kir_shared array; /* a vector for each thread, and one for a barrier */
    kir_val thread, mirrored;
    kir_mbarrier barrier;
    bool is_wrong;
} sketch;

/* Each gives the thread's result, which should be the input's vector number `mirrored`. */

static kir_val load_mirrored(const sketch *s)
{
    return kir_load(s->b, 0, s->mirrored, 4);
}

static kir_val read_past_a_buffer(const sketch *s)
{
    return kir_load(s->b, 0, kir_opk(s->b, KIR_ADD, s->mirrored, s->is_wrong), 4);
}

static kir_val read_past_shared_memory(const sketch *s)
{
    kir_val place = kir_opk(s->b, KIR_ADD, s->thread, 2 * s->is_wrong);
    kir_shared_store(s->b, s->array, place, load_mirrored(s));
    return kir_shared_load(s->b, s->array, place);
}

static kir_val skip_a_barrier(const sketch *s)
{
    kir_shared_store(s->b, s->array, s->thread, kir_load(s->b, 0, s->thread, 4));
    if (!s->is_wrong)
        kir_barrier(s->b);
    return kir_shared_load(s->b, s->array, s->mirrored);
}

static kir_val wait_for_too_few_copies(const sketch *s)
{
    kir_async_copy(s->b, s->array, s->thread, 0, s->mirrored, kir_bool(s->b, true));
    kir_async_commit(s->b);
    kir_async_wait(s->b, s->is_wrong);
    kir_barrier(s->b);
    return kir_shared_load(s->b, s->array, s->thread);
}

static kir_val copy_through_mbarrier(const sketch *s, uint32_t arrivals, uint32_t parity)
{
    KIR_IF (s->b, kir_opk(s->b, KIR_EQ, s->thread, 0))
        kir_mbarrier_init(s->b, s->barrier, arrivals);
    kir_barrier(s->b);
    kir_async_copy(s->b, s->array, s->thread, 0, s->thread, kir_bool(s->b, true));
    kir_mbarrier_arrive_after_copies(s->b, s->barrier);
    kir_mbarrier_wait(s->b, s->barrier, kir_word(s->b, parity));
    return kir_shared_load(s->b, s->array, s->mirrored);
}

static kir_val wait_for_the_wrong_parity(const sketch *s)
{
    return copy_through_mbarrier(s, THREADS, s->is_wrong);
}

static kir_val expect_too_many_arrivals(const sketch *s)
{
    return copy_through_mbarrier(s, THREADS + s->is_wrong, 0);
}

/* The product of zeros is added to the result. */
static kir_val multiply_zeros(const sketch *s, bool fences, bool waits)
{
    kir_builder *b = s->b;
    kir_shared_store(b, s->array, s->thread, kir_zero(b, KIR_WORD4));
    if (fences)
        kir_async_fence(b);
    kir_barrier(b);
    kir_accumulator sums = kir_accumulator_create(b, 8);
    kir_warpgroup_begin(b);
    kir_warpgroup_mma(
        b, sums,
        (kir_warpgroup_operands){.a = kir_zero(b, KIR_WORD4),
                                 .b = kir_tile_descriptor(b, s->array, kir_word(b, 0), 0),
                                 .adds = kir_bool(b, false)});
    kir_warpgroup_commit(b);
    kir_warpgroup_wait(b, !waits);
    kir_val sum = kir_op1(b, KIR_FLOAT_TO_BITS, kir_accumulator_get(b, sums, 0)), words[4];
    kir_warpgroup_wait(b, 0);
    for (int i = 0; i < 4; i++)
        words[i] = kir_add(b, kir_extract(b, load_mirrored(s), i), sum);
    return kir_vector(b, words, 4);
}

static kir_val skip_the_proxy_fence(const sketch *s)
{
    return multiply_zeros(s, !s->is_wrong, true);
}

static kir_val read_sums_too_early(const sketch *s)
{
    return multiply_zeros(s, true, !s->is_wrong);
}

static kir_val read_before_the_previous_kernel_ends(const sketch *s)
{
    if (!s->is_wrong)
        kir_await_previous_kernel(s->b);
    kir_val x = load_mirrored(s);
    if (s->is_wrong)
        kir_await_previous_kernel(s->b);
    return x;
}

typedef kir_val (*generator)(const sketch *);
typedef enum outcome { RIGHT_ANSWER, WRONG_ANSWER, FAULT } outcome;

static ig_step make_step(gpu *g, generator generate, bool is_wrong, const ig_span *bindings)
{
    kir_builder *b = kir_create(&g->arena, &(kir_config){THREADS, 32, .binding_count = 2});
    sketch s = {b, kir_shared_array(b, 4, THREADS + 1), kir_thread_index(b), .is_wrong = is_wrong};
    s.mirrored = kir_opk(b, KIR_XOR, s.thread, THREADS - 1);
    s.barrier = (kir_mbarrier){s.array, kir_word(b, THREADS)};
    kir_store(b, 1, s.thread, generate(&s));
    return gpu_step(g, b, bindings, NULL);
}

/* A first kernel mirrors the input, and this one mirrors it back. A fault loses the device, so each
 * attempt has its own. */
static outcome attempt(generator generate, bool is_wrong)
{
    gpu g = {.driver = &ig_cuda_driver};
    int index;
    assert_int_equal(g.driver->open(-1, &g.config, &g.device, &index, &g.error), INGOT_OK);
    g.ops = g.device->ops;
    uint32_t words[BYTES / 4];
    for (uint32_t i = 0; i < IG_COUNT(words); i++)
        words[i] = i;
    ig_span spans[] = {gpu_buffer(&g, words, BYTES), gpu_buffer(&g, NULL, BYTES),
                       gpu_buffer(&g, NULL, BYTES)};
    ig_step steps[] = {make_step(&g, load_mirrored, false, spans),
                       make_step(&g, generate, is_wrong, spans + 1)};
    ig_commands *commands = gpu_record(&g, steps, IG_COUNT(steps), false);
    GPU_CALL(&g, submit, commands);
    outcome result = FAULT;
    if (g.ops->wait(g.device, commands, &g.error) == INGOT_OK)
        result = memcmp(gpu_read(&g, spans[2]), words, BYTES) == 0 ? RIGHT_ANSWER : WRONG_ANSWER;
    gpu_clean_up(&(void *){&g});
    g.ops->destroy(g.device);
    return result;
}

typedef struct mistake {
    const char *name;
    generator generate;
    outcome shows_as;
} mistake;

static void it_shows(void **state)
{
    const mistake *m = *state;
    assert_int_equal(attempt(m->generate, false), RIGHT_ANSWER);
    assert_int_equal(attempt(m->generate, true), m->shows_as);
}

#define MISTAKE(function, shows_as)   \
    {                                 \
#function, function, shows_as \
    }

int main(void)
{
    mistake mistakes[] = {MISTAKE(read_past_a_buffer, FAULT),
                          MISTAKE(read_past_shared_memory, FAULT),
                          MISTAKE(skip_a_barrier, WRONG_ANSWER),
                          MISTAKE(wait_for_too_few_copies, WRONG_ANSWER),
                          MISTAKE(wait_for_the_wrong_parity, WRONG_ANSWER),
                          MISTAKE(expect_too_many_arrivals, FAULT),
                          MISTAKE(skip_the_proxy_fence, FAULT),
                          MISTAKE(read_sums_too_early, WRONG_ANSWER),
                          MISTAKE(read_before_the_previous_kernel_ends, FAULT)};
    struct CMUnitTest tests[IG_COUNT(mistakes)];
    for (size_t i = 0; i < IG_COUNT(tests); i++)
        tests[i] = (struct CMUnitTest){mistakes[i].name, it_shows, .initial_state = &mistakes[i]};
    return !dlopen(CUDA_STAND_IN, RTLD_NOW) || cmocka_run_group_tests(tests, NULL, NULL);
}

#else
int main(void)
{
    print_message("skipped: these tests need the CUDA stand-in\n");
    return 0;
}
#endif
