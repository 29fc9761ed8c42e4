/* target=thumbv7em-none-eabihf chip=nRF52840_xxAA */
MEMORY {
  FLASH : ORIGIN = 0x00000000, LENGTH = 1M
  RAM : ORIGIN = 0x20000000, LENGTH = 256K
}
