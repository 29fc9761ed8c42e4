/* target=thumbv6m-none-eabi qemu=microbit chip=nRF51822_xxAA */
MEMORY {
  FLASH : ORIGIN = 0x00000000, LENGTH = 256K
  RAM : ORIGIN = 0x20000000, LENGTH = 16K
}
