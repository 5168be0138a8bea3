/* A very small renderer, which stands for the application. It exits if Vulkan fails. */
#ifndef ENGINE_H
#define ENGINE_H

#include <ingot/vulkan.h>

enum { WIDTH = 320, HEIGHT = 240 };

typedef struct picture {
    VkImage image;
    VkDeviceMemory memory;
} picture;

typedef struct engine {
    VkInstance instance;
    VkPhysicalDevice physical;
    VkDevice device;
    uint32_t family;
    VkQueue queue, spare_queue; /* the same one, if the family has no other */
    ingot_vulkan_features *features;
    VkDeviceQueueCreateInfo queue_info;
    VkDeviceCreateInfo device_info;

    picture frame, result; /* RGBA8, and handed over in the SHADER_READ_ONLY layout */
    VkSemaphore drawn, filtered;

    VkImageView view;
    VkRenderPass pass;
    VkFramebuffer framebuffer;
    VkCommandPool pool;
    VkCommandBuffer drawing, showing;
    VkBuffer screen;
    VkDeviceMemory screen_memory;
} engine;

void engine_start(engine *e);
/* Starts to draw into `frame`, and signals `drawn`. */
void engine_draw(engine *e, int time);
/* Waits for `filtered`, and puts both pictures on the "screen": a buffer that the host can save. */
void engine_show(engine *e);
/* As PPM files. */
bool engine_save(engine *e, const char *frame_path, const char *result_path);
void engine_stop(engine *e);

#endif
