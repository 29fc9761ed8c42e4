/* target=thumbv7em-none-eabihf qemu=netduinoplus2 chip=STM32F405RG */
MEMORY {
  FLASH : ORIGIN = 0x08000000, LENGTH = 1M
  RAM : ORIGIN = 0x20000000, LENGTH = 128K
}
